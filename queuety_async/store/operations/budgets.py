"""Operations on budgets. They all go to shard 0, so that several can be taken at once."""

from asyncio import Future
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from queuety_async.model.policy import Need
from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.transport.batch import Access, Operation

_NAMES_A_CALL = 200


class Budget(msgspec.Struct):
    """`limit` is the concurrency limit that handlers last declared."""

    name: str
    running: int
    cost: int
    waiting: int
    reserved: int
    concurrency: int | None = None
    limit: int | None = None
    max_cost_units: int | None = None
    rate: float | None = None
    per_ms: int | None = None
    burst: float | None = None
    tokens: float | None = None
    held_until: int | None = None


class WaitQueue(NamedTuple):
    """`budget` is one that it stands at."""

    budget: str
    name: str
    length: int


class Admission(NamedTuple):
    started: list[bool]
    never_fits: str


_ACQUIRE = Operation[Admission | None]("acquire", routes=True, retries_forever=True)
_RELEASE = Operation[bool]("release", routes=True, retries_forever=True)
_FORGET = Operation[bool]("forget_waiter", routes=True, retries_forever=True)
_HOLD = Operation[bool]("hold_budget", retries_forever=True)
_SET = Operation[bool | None]("set_budget", routes=True)
_SERVE = Operation[bool]("serve_budgets", routes=True)
_READ = Operation[list[Budget]]("read_budgets", Access.READS)
_BLOCKED = Operation[tuple[list[WaitQueue], str]]("read_blocked", Access.READS)
_EXPLAIN = Operation[list[str]]("explain_wait", Access.READS)


def acquire(
    shard: Shard,
    token: str,
    needs: tuple[Need, ...],
    lane: str,
    resumed: bool,
    task: tuple[str, str, str],
) -> tuple[Future[Admission | None], int]:
    """`task` is (ref, first entry, claim). Also returns its place in `Admission.started`."""
    call = shard.batcher.merge(_ACQUIRE, (token, needs, lane, resumed), task, 0)
    return shard.batcher.reply_to(call), len(call.items) // 3 - 1


def join_wait_queue(
    shard: Shard, token: str, needs: tuple[Need, ...], lane: str, tasks: list[tuple[str, str]]
) -> Future[Admission | None]:
    """For tasks, each (entry, ref), that will be parked whether or not there is room."""
    items = [part for entry, ref in tasks for part in (ref, entry, "")]
    return shard.call(_ACQUIRE, (token, needs, lane, False, items))


def release(
    shard: Shard, token: str, needs: tuple[Need, ...], corrections: Sequence[str | int], claim: str
) -> None:
    shard.batcher.merge(_RELEASE, (token, needs, corrections), (claim,), 0)


def forget(shard: Shard, token: str, ref: str) -> Future[bool]:
    return shard.call(_FORGET, (token, ref))


def hold(shard: Shard, name: str, delay_ms: int) -> Future[bool]:
    return shard.call(_HOLD, (name, delay_ms))


def set_limits(shard: Shard, name: str, changes: Mapping[str, float]) -> Future[bool | None]:
    return shard.call(_SET, (name, changes))


async def names(shard: Shard, part: str) -> list[str]:
    """The budgets that have "limits" of their own, or that have "usage"."""
    return [name for name in await shard.read(TEXTS, "HKEYS", part) if name != "patterns"]


async def serve(shard: Shard, budget_names: list[str]) -> None:
    for first in range(0, len(budget_names), _NAMES_A_CALL):
        await shard.call(_SERVE, (budget_names[first : first + _NAMES_A_CALL],))


async def read(shard: Shard, budget_names: list[str]) -> list[Budget]:
    found: list[Budget] = []
    for first in range(0, len(budget_names), _NAMES_A_CALL):
        found += await shard.call(_READ, (budget_names[first : first + _NAMES_A_CALL],))
    return found


async def blocked(shard: Shard, name: str | None = None) -> list[WaitQueue]:
    """The wait queues that one budget holds up, or that any does."""
    found, after = list[WaitQueue](), None
    while True:
        some, after = await shard.call(_BLOCKED, (name, after, _NAMES_A_CALL))
        found += some
        if len(some) < _NAMES_A_CALL:
            return found


def explain_wait(shard: Shard, ref: str) -> Future[list[str]]:
    return shard.call(_EXPLAIN, (ref,))
