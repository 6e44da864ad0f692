"""Operations of a worker on its lease, and on tasks whatever their kind."""

import asyncio
from asyncio import Future
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from queuety_async.model.job_records import WorkerInfo
from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.task_names import FRONT, Lane, lane_of
from queuety_async.store.transport.batch import Operation

# What a task did while its worker hung: it was the cause, may have been, or was not.
Finding: TypeAlias = Literal["hung", "accused", "suspect", "cleared"]


class Claim(msgspec.Struct, array_like=True):
    """See `claim.lua`. What is raw is read one by one, so that damage fails one task."""

    lane: Lane
    budgeted: bool
    entries: list[str]
    refs: list[msgspec.Raw]
    resumptions: list[tuple[int, str]]
    details: list[tuple[int, str]]
    specs: list[msgspec.Raw]
    action_inputs: list[msgspec.Raw]


class Claims(msgspec.Struct, array_like=True):
    claims: list[Claim]
    still_ready: list[str]
    passed: list[int]
    left_for_others: bool


_HEARTBEAT = Operation[list[str] | None]("heartbeat", retries_forever=True)
_GIVE_UP = Operation[bool]("give_up_lease", retries_forever=True)
_CLAIM = Operation[Claims | None]("claim", retries_forever=True)
_RELEASE = Operation[bool]("release_task", retries_forever=True)
_PARK = Operation[bool]("park_tasks", routes=True, retries_forever=True)
_TRY_SUSPECT = Operation[bool]("try_suspect", retries_forever=True)


def heartbeat(
    shard: Shard, token: str, lease_ms: int, first: bool, about: str | None
) -> Future[list[str] | None]:
    return shard.call(_HEARTBEAT, (token, lease_ms, first, about))


def give_up_lease(
    shard: Shard, token: str, findings: Mapping[str, Finding] | None = None
) -> Future[bool]:
    """`findings` is by ref, for a worker that has hung."""
    return shard.call(_GIVE_UP, (token, findings))


async def workers(shard: Shard) -> list[WorkerInfo]:
    """Not those whose leases have run out, which stay stored until another worker ends them."""
    notes, shift_ms = await asyncio.gather(shard.fields("worker_notes"), shard.clock_shift_ms())
    # Leases run on real time, whatever the test harness has added to the clock.
    now_ms = shard.clock_ms() - shift_ms
    live = await shard.read(TEXTS, "ZRANGE", "workers", now_ms, "+inf", "BYSCORE")
    notes = {token: notes[token] for token in live if token in notes}
    return [msgspec.json.decode(notes[token], type=WorkerInfo) for token in sorted(notes)]


def claim(
    shard: Shard,
    token: str,
    count: int,
    queues: Sequence[str],
    passed: Sequence[int],
    partial: bool = False,
    sharing: bool = False,
) -> Future[Claims | None]:
    lanes = [lane_of(priority, queue) for queue in queues for priority in range(FRONT + 1)]
    return shard.call(_CLAIM, (token, count, queues, passed, partial, sharing), lanes=lanes)


def release(
    shard: Shard,
    token: str,
    lane: str,
    entry: str,
    ref: str,
    how: Literal["drop", "move"],
    destination: str | None = None,
    resumption: str | None = None,
    delay_ms: int | None = None,
) -> Future[bool]:
    lanes = [lane, destination] if destination else [lane]
    return shard.call(
        _RELEASE, (token, lane, entry, ref, how, destination, resumption, delay_ms), lanes=lanes
    )


def park(shard: Shard, token: str, lane: Lane, own_lane: str, task: tuple[str, str, str]) -> None:
    """`task` is (entry, ref, resumption). A worker learns of a lost lease from its next claim."""
    shard.transport.expect_lane(lane.at(FRONT))
    shard.batcher.merge(_PARK, (token, lane, own_lane), task, 0, lane)


def try_suspect(shard: Shard, token: str, lane: str, entry: str) -> Future[bool]:
    return shard.call(_TRY_SUSPECT, (token, lane, entry), lanes=(lane,))
