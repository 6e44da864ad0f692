"""Operations on runs for their senders and operators."""

import asyncio
from asyncio import Future
from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec

from queuety_async.model.notes import ChunkPack, Record
from queuety_async.model.updates import Changes
from queuety_async.store.operations.messages import (
    Delivery,
    Envelope,
    Exists,
    Judges,
    Migration,
    Start,
    Started,
    Undefined,
    Verdict,
)
from queuety_async.store.operations.views import RunView, StoredState
from queuety_async.store.shard import Shard
from queuety_async.store.state_cache import NOTHING, Known
from queuety_async.store.task_names import Lane
from queuety_async.store.transport.batch import Access, Operation

# What `read` can wait for, other than a state (`watchers.lua`).
THE_END, ANY_CHANGE, REST = "\n", "", "\r"

Control: TypeAlias = Literal["cancel", "pause", "resume", "retry", "delete"]
_SEGMENTS_A_PAGE = 256
Starting: TypeAlias = Started | Exists | Undefined | Delivery


class _Reading(msgspec.Struct, array_like=True, gc=False):
    view: RunView
    is_over: bool
    stored: StoredState | None = None


class Location(msgspec.Struct, array_like=True):
    """The record to replay from, that of the next event, and the chunks before the event.

    `dropped` is the last event that `keep_history` has dropped, or 0.
    """

    view: RunView
    snapshot: int
    record: int
    chunk: int
    chunk_count: int
    dropped: int
    dropped_chunks: int


class HistoryPage(msgspec.Struct, array_like=True):
    view: RunView
    first: int
    record_count: int
    chunk_count: int
    records: list[Record]
    chunks: list[ChunkPack]


class StoredArtifact(msgspec.Struct, array_like=True):
    key: str
    description: str
    state: str
    created_ms: int
    updated_ms: int
    content: str


class PlacedTask(msgspec.Struct):
    """The refs of all the branches of a fan-out start with `family`."""

    lane: Lane
    ref: str
    place: str
    due_ms: int | None = None
    family: str | None = None


class ArmedTimer(msgspec.Struct):
    """`number` is its place among its state's timers, from 1. Only a chart's has a `state`."""

    due: int
    number: int
    state: str | None = None


class Standing(msgspec.Struct):
    """`reserved` events are for children to send. `branches` are those done, and all."""

    view: RunView
    tasks: list[PlacedTask] = []
    timers: list[ArmedTimer] = []
    deadline_ms: int | None = None
    reserved: list[str] = []
    children: list[str] = []
    branches: tuple[int, int] | None = None


_STANDING = Operation[Standing | None]("read_standing", Access.READS)
_Children: TypeAlias = tuple[int, list[str]] | None
_CHILDREN = Operation[_Children]("read_children", Access.READS)
_REWIND = Operation[bool]("rewind_run", Access.ADDS_WORK, routes=True)
_START = Operation[Starting]("start_run", Access.ADDS_WORK, routes=True)
_SEND = Operation[Delivery]("send_event", Access.ADDS_WORK, routes=True)
_READ = Operation[_Reading | None]("read_run", Access.READS)
_WATCH = Operation[_Reading | None]("read_run", Access.WATCHES)
_SEGMENTS = Operation[list[str] | None]("read_segments", Access.READS)
_LOCATE = Operation[Location | None]("locate_event", Access.READS)
_HISTORY = Operation[HistoryPage | None]("read_history", Access.READS)
_FOLLOW = Operation[HistoryPage | None]("read_history", Access.WATCHES)
_CONTROL = Operation[tuple[bool, RunView] | None]("control_run", routes=True)
_AWAITED = Operation[tuple[list[int], list[str]]]("read_awaited", Access.READS)
_MIGRATE = Operation[list[str]]("migrate_run", Access.ADDS_WORK, routes=True)
_TRY_MIGRATION = Operation[list[str]]("migrate_run", Access.ADDS_WORK, routes=True, only_looks=True)
_SIDE = Operation[str | bool]("read_side", Access.READS)
_WRITE_ARTIFACT = Operation[bool | None]("write_artifact", Access.ADDS_WORK)
_ARTIFACTS = Operation[list[StoredArtifact] | None]("read_artifacts", Access.READS)


def run_key(kind: str, name: str, idempotency_key: str) -> str:
    """A machine and a workflow may have one name, and must not share keys."""
    return f"{kind[0]}{name}\n{idempotency_key}"


async def find(shard: Shard, key: str) -> str | None:
    return await shard.field("run_keys", key)


def start(
    shard: Shard,
    run_id: str,
    plan: Start,
    envelope: Envelope | None = None,
    judges: Judges = None,
    verdict: Verdict | None = None,
) -> Future[Starting]:
    return shard.call(_START, (run_id, plan, envelope, judges, verdict), shard.keys.run(run_id))


def send(
    shard: Shard,
    run_id: str,
    envelope: Envelope,
    signal: bool,
    judges: Judges,
    verdict: Verdict | None,
) -> Future[Delivery]:
    return shard.call(_SEND, (run_id, envelope, signal, judges, verdict), shard.keys.run(run_id))


async def read(
    shard: Shard, run_id: str, with_state: bool | list[str] = True, wanted: str | None = None
) -> tuple[RunView, bool] | None:
    """The view, and whether the wait is over. `with_state` may list the quoted keys to read."""
    keys = shard.keys.run(run_id)[:1]
    operation = _READ if wanted is None else _WATCH
    while True:
        known = shard.states.get(run_id)
        found = await shard.call(operation, (run_id, with_state, wanted, known.edition), keys)
        if found is None:
            shard.states.forget(run_id)
            return None
        if not found.stored or await take_state(shard, found.view, found.stored, known):
            return found.view, found.is_over


async def take_state(shard: Shard, view: RunView, stored: StoredState, known: Known) -> bool:
    """Give the view its state. False if that takes another edition than `known`, or has changed."""
    if stored.since not in ("", known.edition):
        return False
    gaps = await _fill_gaps(shard, view.id, stored)
    if gaps is None:
        return False
    known = (known if stored.since else NOTHING).edited(stored.edition, stored.fields + gaps)
    shard.states.put(view.id, known)
    view.parts = known.edited("", stored.unsaved).parts()
    return True


async def _fill_gaps(shard: Shard, run_id: str, stored: StoredState) -> list[str] | None:
    """None if a list was replaced meanwhile. The pages go one a call, to bound each."""
    flat: list[str] = []
    for key, count in stored.gaps:
        for first in range(1, count + 1, _SEGMENTS_A_PAGE):
            last = min(first + _SEGMENTS_A_PAGE - 1, count)
            arguments = (run_id, stored.generation, key, first, last)
            page = await shard.call(_SEGMENTS, arguments, shard.keys.run(run_id)[:1])
            if page is None:
                return None
            for number, segment in enumerate(page, first):
                flat += f"{number}{key}", segment
    return flat


def standing(shard: Shard, run_id: str, most_children: int) -> Future[Standing | None]:
    return shard.call(_STANDING, (run_id, most_children), shard.keys.run(run_id))


def children(shard: Shard, run_id: str, before: int | None, most: int) -> Future[_Children]:
    return shard.call(_CHILDREN, (run_id, before, most), shard.keys.run(run_id))


def locate(shard: Shard, run_id: str, event_id: int) -> Future[Location | None]:
    return shard.call(_LOCATE, (run_id, event_id), shard.keys.run_with_chunks(run_id))


def history(
    shard: Shard, run_id: str, record: int, most_records: int, chunk: int | None, follow: bool
) -> Future[HistoryPage | None]:
    arguments = (run_id, record, most_records, chunk, follow)
    return shard.call(
        _FOLLOW if follow else _HISTORY, arguments, shard.keys.run_with_chunks(run_id)
    )


def control(
    shard: Shard,
    run_id: str,
    action: Control,
    visit: int | None = None,
    ended_before_ms: int | None = None,
) -> Future[tuple[bool, RunView] | None]:
    arguments = (run_id, action, visit, ended_before_ms)
    return shard.call(_CONTROL, arguments, shard.keys.run_with_chunks(run_id))


def migrate(shard: Shard, run_id: str, plan: Migration) -> Future[list[str]]:
    operation = _TRY_MIGRATION if plan.dry_run else _MIGRATE
    return shard.call(operation, (run_id, plan), shard.keys.run(run_id))


def awaited(shard: Shard, run_id: str) -> Future[tuple[list[int], list[str]]]:
    return shard.call(_AWAITED, (run_id,), shard.keys.run(run_id)[:1])


def rewind(
    shard: Shard, run_id: str, rev: int, state: str, changes: Changes, stale: Iterable[str]
) -> Future[bool]:
    arguments = (run_id, rev, state, changes, dict.fromkeys(stale, True))
    return shard.call(_REWIND, arguments, shard.keys.run(run_id))


def write_artifact(
    shard: Shard, run_id: str, key: str, description: str, content: str | None
) -> Future[bool | None]:
    return shard.call(_WRITE_ARTIFACT, (run_id, key, description, content), shard.keys.run(run_id))


async def artifacts(
    shard: Shard, run_id: str, only_key: str | None, with_content: bool
) -> list[StoredArtifact] | None:
    found = await shard.call(_ARTIFACTS, (run_id, only_key, with_content), shard.keys.run(run_id))
    if found is None:
        return None
    left_out = [artifacts(shard, run_id, each.key, True) for each in found if not each.content]
    again = [each for read in await asyncio.gather(*left_out) for each in read or ()]
    return [each for each in found if each.content] + again


async def side_field(shard: Shard, owner_id: str, field: str) -> str | None:
    """A field of the side hash of a run or job."""
    value = await shard.call(_SIDE, (owner_id, field), shard.keys.run(owner_id))
    return value if isinstance(value, str) else None


async def has_side_field(shard: Shard, run_id: str, field: str) -> bool:
    return bool(await shard.call(_SIDE, (run_id, field, True), shard.keys.run(run_id)))
