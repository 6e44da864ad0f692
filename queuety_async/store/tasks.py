"""Operations of a worker on its lease, and on tasks whatever their kind."""

from asyncio import Future
from collections.abc import Sequence
from typing import Literal

import msgspec

from queuety_async.store.batch import Operation
from queuety_async.store.keys import FRONT, lane_name, lanes_of
from queuety_async.store.shard import Shard


class Claim(msgspec.Struct, array_like=True):
    """See `lua/ops/claim.lua`. What is raw is read one by one, so that damage fails one task."""

    lane: str
    budgeted: bool
    entries: list[str]
    refs: list[msgspec.Raw]
    resumptions: list[tuple[int, str]]
    details: list[tuple[int, str]]
    specs: list[msgspec.Raw]
    briefs: list[msgspec.Raw]


class Claims(msgspec.Struct, array_like=True):
    claims: list[Claim]
    still_ready: list[str]
    passed: list[int]


_HEARTBEAT = Operation[list[str] | None]("heartbeat", list[str] | None, patient=True)
_CLAIM = Operation[Claims | None]("claim", Claims | None, patient=True)
_RELEASE = Operation[bool]("release_task", bool, patient=True)
_PARK = Operation[bool]("park_tasks", bool, routes=True, patient=True)
_TRY_SUSPECT = Operation[bool]("try_suspect", bool, patient=True)


def heartbeat(
    shard: Shard, token: str, lease_ms: int, first: bool, about: str
) -> Future[list[str] | None]:
    return shard.call(_HEARTBEAT, (token, lease_ms, first, about))


def give_up_lease(shard: Shard, token: str) -> Future[list[str] | None]:
    return shard.call(_HEARTBEAT, (token,))


def claim(
    shard: Shard, token: str, count: int, queues: Sequence[str], passed: Sequence[int]
) -> Future[Claims | None]:
    lanes = [lane for queue in queues for lane in lanes_of(queue)]
    return shard.call(_CLAIM, (token, count, queues, passed), lanes=lanes)


def release(
    shard: Shard,
    token: str,
    lane: str,
    entry: str,
    ref: str,
    how: Literal["drop", "move"],
    destination: str | None = None,
    resumption: str | None = None,
) -> Future[bool]:
    lanes = [lane, destination] if destination else [lane]
    return shard.call(
        _RELEASE, (token, lane, entry, ref, how, destination, resumption), lanes=lanes
    )


def park(shard: Shard, token: str, lane: str, own_lane: str, task: tuple[str, str, str]) -> None:
    """`task` is (entry, ref, resumption). A worker learns of a lost lease from its next claim."""
    shard.courier.expect_lane(lane_name(FRONT, lane[1:]))
    shard.channel.merge(_PARK, (token, lane, own_lane), task, 0, lane)


def try_suspect(shard: Shard, token: str, lane: str, entry: str) -> Future[bool]:
    return shard.call(_TRY_SUSPECT, (token, lane, entry), lanes=(lane,))
