"""Operations that keep a shard going: timers, the outbox, ended leases and sweeping."""

import asyncio
from asyncio import Future
from collections.abc import Iterable, Sequence
from typing import Any

import anyio
import msgspec

from queuety_async.model.errors import StoreError, StoreFull
from queuety_async.store.operations import definitions, effects, unhandled
from queuety_async.store.operations.messages import Effect
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT, Lane
from queuety_async.store.transport.batch import Access, Operation
from queuety_async.store.transport.transport import REMEMBERED_SECONDS

_LANES_A_SWEEP = 200
_WITH_LANES = ("task\n", "expiry\n")


class Relayed(msgspec.Struct, array_like=True):
    entry: str
    shard: int
    kind: str
    target: str
    body: str


class Survey(msgspec.Struct, array_like=True):
    """`lease_in_ms` is the wait until a lease runs out. It and `next_timer_ms` are 0 for none."""

    on_other_worker: bool
    timers: list[str] = []
    job_timers: list[str] = []
    effects: list[Relayed] = []
    revoked: list[str] = []
    next_timer_ms: int = 0
    lease_in_ms: int = 0
    last_effect_seen: str = ""

    @property
    def found_work(self) -> bool:
        return bool(self.timers or self.job_timers or self.last_effect_seen or self.revoked)


_SURVEY = Operation[Survey]("survey", retries_forever=True)
_LANES = Operation[list[Lane]]("command", Access.READS)
_FIRE = Operation[bool]("fire_timers", routes=True, retries_forever=True)
_RELAY = Operation[bool]("relay_effect", routes=True)
_EVICT = Operation[bool]("evict", retries_forever=True)
_FORGET = Operation[str]("forget_worker", routes=True, retries_forever=True)
_WAKE = Operation[str]("wake_parked", routes=True, retries_forever=True)
_SWEEP = Operation[str]("sweep", retries_forever=True)
_COLLECT = Operation[bool]("collect_definitions", retries_forever=True)
_ASK_FOR_ROOM = Operation[bool]("skip", Access.ADDS_WORK)
_TICK = Operation[bool]("tick_schedule", Access.ADDS_WORK, routes=True)


def survey(
    shard: Shard, token: str, revoke: bool, after: str, skipped: Iterable[int]
) -> Future[Survey]:
    return shard.call(_SURVEY, (token, revoke, after, dict.fromkeys(skipped, True)))


def fire(shard: Shard, member: str) -> Future[bool]:
    kind, _, subject = member.partition("\n")
    keys: Sequence[str] = ()
    if kind in ("run", "import"):
        keys = shard.keys.run_with_chunks(subject)
    elif kind == "statistics":
        keys = [shard.keys.named("statistics", subject)]
    return shard.call(_FIRE, ([member],), keys, _lanes_in([member]))


def fire_for_jobs(shard: Shard, members: list[str]) -> Future[bool]:
    kept = (member.split("\n")[2] for member in members if member.startswith("kept\n"))
    return shard.call(_FIRE, (members,), [*map(shard.keys.side, kept)], _lanes_in(members))


def _lanes_in(members: list[str]) -> set[str]:
    return {member.split("\n")[1] for member in members if member.startswith(_WITH_LANES)}


def relay(target: Shard, source: Shard, effect: Relayed, previous: str) -> Future[bool]:
    arguments = (source.number, effect.entry, previous, effect.kind, effect.target, effect.body)
    return target.call(_RELAY, arguments, effects.keys_of(target, effect.kind, effect.target))


def trim_outbox(shard: Shard, entries: Sequence[str]) -> Future[int]:
    return shard.write("XDEL", "outbox", *entries)


def all_lanes(shard: Shard) -> Future[list[Lane]]:
    return shard.read(_LANES, "SMEMBERS", "lanes")


async def evict(shard: Shard, token: str) -> None:
    """Hand on all that a revoked lease held. Any worker can take this up where another left it."""

    async def empty(lane: Lane) -> None:
        lanes = (lane, lane.at(FRONT))
        while not await shard.call(_EVICT, (token, lane), lanes=lanes):
            pass

    await asyncio.gather(*map(empty, await all_lanes(shard)))
    await shard.for_each_page(_FORGET, token)


async def wake_parked(shard: Shard) -> None:
    await shard.for_each_page(_WAKE)


def wake_if_parked(shard: Shard, refs: Sequence[str]) -> Future[str]:
    return shard.call(_WAKE, ("0", refs))


async def sweep(shard: Shard) -> None:
    lanes, cursor = await all_lanes(shard), "0"
    for lane in lanes:
        if lane.needs:
            await unhandled.drop_stale(shard, lane)
    while await shard.call(_COLLECT, (definitions.UNUSED_FOR_MS,)):
        pass
    while True:
        page, lanes = lanes[:_LANES_A_SWEEP], lanes[_LANES_A_SWEEP:]
        cursor = await shard.call(_SWEEP, (page, cursor, REMEMBERED_SECONDS * 1000), lanes=page)
        if cursor == "0" and not lanes:
            return


async def is_full(shard: Shard) -> bool:
    try:
        with anyio.fail_after(1):
            return await shard.call(_ASK_FOR_ROOM, ())
    except (StoreError, TimeoutError) as error:
        return isinstance(error, StoreFull)


async def schedule_state(shard: Shard, name: str) -> str | None:
    return await shard.field("schedules", name)


def tick_schedule(
    shard: Shard, name: str, seen: str, state: str, effect: Effect | None
) -> Future[bool]:
    keys, lanes = effects.declare(shard, [effect] if effect else [])
    return shard.call(_TICK, (name, seen, state, effect), keys, lanes)


def shift_clock(shard: Shard, milliseconds: int) -> Future[Any]:
    """For the test harness: move this shard's time, though not that of leases."""
    return shard.write("HINCRBY", "meta", "clock", milliseconds)
