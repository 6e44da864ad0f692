"""Operations on jobs, and the two JSON documents that a job is stored as."""

import contextlib
import re
from asyncio import Future
from collections.abc import AsyncIterator
from typing import Any, Literal, Self

import msgspec

from queuety_async.model import codec
from queuety_async.model.enums import Priority
from queuety_async.model.policy import Policy
from queuety_async.store.operations import effects
from queuety_async.store.operations.messages import Effect, Fenced
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT, Lane, lane_of
from queuety_async.store.transport.batch import FULL, Access, Operation

# The stored statuses of a job that will not run again by itself.
ENDED = ("completed", "buried", "cancelled")


class Spec(msgspec.Struct, array_like=True, gc=False):
    """What was enqueued. `policy` has only the options that the caller overrode."""

    handler: str
    queue: str
    priority: Priority
    arguments: msgspec.Raw
    policy: Policy | None = None
    key: str | None = None
    carrier: str | None = None
    order: str | None = None
    keep_ms: int | None = None
    expires: bool = False


class Terms(msgspec.Struct, omit_defaults=True, kw_only=True):
    """What Lua must know of a spec: the job's own lane, and the keys and times that bind it.

    `key` is what it has claimed, and with `keep_ms` holds for that long after its end. `order` is
    its `ordered_by` key, as JSON.
    """

    lane: Lane
    key: str | None = None
    order: str | None = None
    keep_ms: int | None = None
    expires: bool = False

    @classmethod
    def of(cls, spec: Spec, **more: Any) -> Self:
        lane = lane_of(spec.priority, spec.queue)
        return cls(
            lane=lane,
            key=spec.key,
            order=spec.order,
            keep_ms=spec.keep_ms,
            expires=spec.expires,
            **more,
        )


class Detail(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What the attempts so far left behind. Only `failures` count towards `max_attempts`."""

    attempts: int = 0
    duration_us: int | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    failures: int = 0
    error: dict[str, Any] | None = None
    report: dict[str, Any] | None = None


class Job(Terms, kw_only=True):
    """A job to add (`jobs.lua`)."""

    spec: str
    delay_ms: int | None = None
    at_ms: int | None = None
    debounce: bool = False
    expires_in_ms: int | None = None
    expires_at_ms: int | None = None


class Ending(Terms, kw_only=True):
    """See `finish_job.lua`."""

    status: Literal["completed", "buried", "delayed"]
    detail: str
    delay_ms: int | None = None
    effects: list[Effect] | None = None


class StoredJob(msgspec.Struct, array_like=True):
    """`entry` is a delayed job's due time; for a cancelled one, see `control_job.lua`."""

    spec: msgspec.Raw
    status: str
    updated_ms: int
    lane: Lane
    entry: str
    detail: str
    progress: str


_read_spec = msgspec.json.Decoder(Spec).decode
_read_text = msgspec.msgpack.Decoder(str).decode
read_detail = msgspec.json.Decoder(Detail).decode

ENQUEUE_DUE = Operation[bool]("enqueue_jobs", Access.ADDS_WORK)
ENQUEUE_DELAYED = Operation[bool]("enqueue_delayed", Access.ADDS_WORK)
ENQUEUE = Operation[list[str]]("enqueue_timed", Access.ADDS_WORK)
_SPEC = Operation[msgspec.Raw]("command", Access.READS, retries_forever=True)
_COMPLETE = Operation[bool]("complete_jobs", retries_forever=True)
_COMPLETE_ORDERED = Operation[bool]("complete_jobs", routes=True, retries_forever=True)
_START = Operation[Fenced]("start_job", routes=True, retries_forever=True)
_LEAVE = Operation[bool]("leave_cancelled", routes=True, retries_forever=True)
_FINISH = Operation[Fenced]("finish_job", routes=True, retries_forever=True)
_RECORD = Operation[Fenced]("record_job", retries_forever=True)
_READ = Operation[StoredJob | None]("read_job", Access.READS)
_WATCH = Operation[StoredJob | None]("read_job", Access.WATCHES)
_SCAN = Operation[tuple[str, list[msgspec.Raw], int]]("scan_jobs", Access.READS)
_CONTROL = Operation[tuple[bool, str, str] | None]("control_job", routes=True)


def spec_around_arguments(
    handler: str,
    queue: str,
    priority: Priority,
    policy: Policy | None,
    *later: Any,
) -> tuple[str, str]:
    """The JSON of a `Spec` before and after its arguments. `later` are the fields that follow."""
    rest: list[Any] = [policy, *later]
    while rest and not rest[-1]:
        rest.pop()
    before = codec.text([handler, queue, priority])[:-1] + ","
    return before, "," + codec.text(rest)[1:] if rest else "]"


def read_spec(packed: msgspec.Raw) -> tuple[str, Spec]:
    """The job's first entry and its spec. Raises `ValueError` if it is damaged."""
    entry, _, document = _read_text(packed).partition("\n")
    return entry, _read_spec(document)


def handler_of_damaged(packed: msgspec.Raw) -> str:
    """The handler's name, if that much of a spec is left."""
    found = re.search(rb'\n\["([^"\\]+)"', packed)
    return found[1].decode(errors="replace") if found else ""


def spec_of(shard: Shard, job_id: str) -> Future[msgspec.Raw]:
    return shard.read(_SPEC, "HGET", "jobs", job_id)


def enqueue_plain(
    shard: Shard, lane: str, items: list[Any], size: int, is_delayed: bool
) -> Future[bool]:
    """`items` has each job's id and spec, and if `is_delayed` then its delay and its set time."""
    batcher, operation = shard.batcher, ENQUEUE_DELAYED if is_delayed else ENQUEUE_DUE
    return batcher.reply_to(batcher.merge(operation, (lane,), items, size, lane))


def enqueue(shard: Shard, lane: str, ids_and_jobs: list[str | Job]) -> Future[list[str]]:
    return shard.call(ENQUEUE, (ids_and_jobs,), lanes=(lane,))


def complete(shard: Shard, token: str, lane: str, entry: str, job_id: str, detail: str) -> None:
    """Nobody waits for the reply: a worker learns of a lost lease from its next claim."""
    shard.batcher.merge(_COMPLETE, (token, lane, False), (entry, job_id, detail), len(detail), lane)


def complete_ordered(shard: Shard, token: str, lane: str, *item: str) -> None:
    """`item` is as for `complete`, and then the job's key of order."""
    shard.batcher.merge(_COMPLETE_ORDERED, (token, lane, True), item, sum(map(len, item)), lane)


def start(shard: Shard, token: str, job_id: str, terms: Terms) -> Future[Fenced]:
    return shard.call(_START, (token, job_id, terms), lanes=(terms.lane,))


def leave_cancelled(shard: Shard, job_id: str, terms: Terms, detail: str | None) -> Future[bool]:
    return shard.call(_LEAVE, (job_id, terms, detail), lanes=(terms.lane,))


def finish(
    shard: Shard, token: str, lane: str, entry: str, job_id: str, ending: Ending
) -> Future[Fenced]:
    keys, lanes = effects.declare(shard, ending.effects or ())
    keys.append(shard.keys.side(job_id))
    return shard.call(
        _FINISH, (token, lane, entry, job_id, ending), keys, (lane, ending.lane, *lanes)
    )


def record(shard: Shard, token: str, job_id: str, field: str, json: str) -> Future[Fenced]:
    return shard.call(_RECORD, (token, job_id, field, json), (shard.keys.side(job_id),))


def read(shard: Shard, job_id: str, watch: bool = False) -> Future[StoredJob | None]:
    return shard.call(_WATCH if watch else _READ, (job_id, watch), (shard.keys.side(job_id),))


async def live_specs(shard: Shard) -> AsyncIterator[Spec]:
    """Wherever their jobs wait or run. The pages are sized by the bytes of the last one."""
    cursor, count = "0", 8
    while True:
        cursor, specs, size = await shard.call(_SCAN, (cursor, count))
        for packed in specs:
            with contextlib.suppress(ValueError):
                yield read_spec(packed)[1]
        if cursor == "0":
            return
        count = max(1, min(count * 4, count * FULL // (size + 1), 2000))


async def is_live(shard: Shard, job_id: str) -> bool:
    """For a job that a worker has claimed, and that therefore has a state."""
    state = await shard.field("job_states", job_id)
    return state is not None and not state.startswith(ENDED)


def control(
    shard: Shard,
    job_id: str,
    action: Literal["cancel", "retry", "purge"],
    terms: Terms,
    detail: str = "",
    stamp: str | None = None,
) -> Future[tuple[bool, str, str] | None]:
    arguments = (job_id, action, stamp, terms, detail)
    lanes = (terms.lane, terms.lane.at(FRONT))
    return shard.call(_CONTROL, arguments, (shard.keys.side(job_id),), lanes)
