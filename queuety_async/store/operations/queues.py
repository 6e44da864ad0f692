"""Operations that describe and steer queues, and keep handler statistics."""

from asyncio import Future
from collections.abc import Mapping
from typing import Literal

import msgspec

from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.transport.batch import Access, Operation

STATISTICS_MINUTES = 24 * 60


class LaneFigures(msgspec.Struct, array_like=True):
    waiting: int
    claimed: int
    oldest_age_ms: int
    waiting_refs: list[str]
    claimed_refs: list[str]
    waiting_entries: list[str]
    claimed_entries: list[str]


_LANE = Operation[LaneFigures]("read_lane", Access.READS)
_FLAG = Operation[bool]("flag_queue")
_RECORD = Operation[bool]("record_statistics", retries_forever=True)


def read_lane(
    shard: Shard, lane: str, refs: int = 0, start: str | None = None
) -> Future[LaneFigures]:
    return shard.call(_LANE, (lane, refs, start), lanes=(lane,))


def flag(shard: Shard, queue: str, name: Literal["paused", "budgeted"], on: bool) -> Future[bool]:
    return shard.call(_FLAG, (queue, name, on))


async def paused(shard: Shard) -> set[str]:
    flags = (field.split("\n") for field in await shard.fields("queues"))
    return {queue for name, queue in flags if name == "paused"}


def record_statistics(shard: Shard, minute: int, counts: Mapping[str, int]) -> Future[bool]:
    key = shard.keys.named("statistics", str(minute))
    return shard.call(_RECORD, (str(minute), counts, STATISTICS_MINUTES * 60_000), (key,))


def read_statistics(shard: Shard, minute: int) -> Future[list[str]]:
    key = shard.keys.named("statistics", str(minute))
    return shard.call(TEXTS, (False, ("HGETALL", key)), (key,))
