"""Read the places where jobs wait, a stretch at a time, and what filters need to know of a job."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from queuety_async.store.operations import budgets, index, queues, upkeep
from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.task_names import FRONT, Lane
from queuety_async.store.transport.batch import Access, Operation

Place: TypeAlias = Literal["pending", "processing", "delayed", "parked", "behind"]
# It orders the tasks of one place across lanes and shards, and no two share one.
Position: TypeAlias = tuple[float, str]

DAMAGED = "(damaged)"
MOST_ITEMS = 500


class Stretch(NamedTuple):
    """The refs that were found, and how far the reading came: None if to the end."""

    refs: list[tuple[Position, str]]
    reached: Position | None


# Reads that many tasks after a position.
Source: TypeAlias = Callable[[Position | None, int], Awaitable[Stretch]]


class Label(msgspec.Struct, array_like=True):
    """A dead letter's `entry` is its stamp."""

    lane: Lane
    entry: str
    handler_json: msgspec.Raw
    error_class_json: msgspec.Raw

    @property
    def handler(self) -> str:
        return _name(bytes(self.handler_json))

    @property
    def error_class(self) -> str:
        return _name(bytes(self.error_class_json))


class _Sorted(msgspec.Struct, array_like=True):
    found: list[Position]
    reached: Position | None = None


_SORTED = Operation[_Sorted]("read_sorted", Access.READS)
_LABELS = Operation[list[Label | bool]]("label_jobs", Access.READS)


@lru_cache(maxsize=1024)
def _name(packed: bytes) -> str:
    try:
        return msgspec.json.decode(msgspec.msgpack.decode(packed), type=str)
    except ValueError:
        return DAMAGED


async def _labels_on(shard: Shard, ids: list[str]) -> dict[str, Label]:
    """One call at a time, or they would share a script call."""
    by_id: dict[str, Label] = {}
    while ids:
        found = await shard.call(_LABELS, (ids[:MOST_ITEMS],))
        by_id |= {i: each for i, each in zip(ids, found, strict=False) if isinstance(each, Label)}
        ids = ids[len(found) :]
    return by_id


async def labels(places: Iterable[tuple[Shard, str]]) -> dict[str, Label]:
    """By id. Unknown jobs are left out."""
    ids = defaultdict[Shard, list[str]](list)
    for shard, job_id in places:
        ids[shard].append(job_id)
    by_shard = await asyncio.gather(*map(_labels_on, ids, ids.values()))
    return {job_id: label for each in by_shard for job_id, label in each.items()}


async def _read_lane(
    shard: Shard, lane: Lane, claimed: bool, after: Position | None, count: int
) -> Stretch:
    rank, start = FRONT - lane.priority, None
    if after and after[0] > rank:
        return Stretch([], None)
    if after and after[0] == rank and (entry := re.match(r"([0-9]{16})-([0-9]{16})", after[1])):
        start = f"{int(entry[1])}-{int(entry[2])}"
    # Another lane may have an entry of the same id, so the start is read too.
    read = await queues.read_lane(shard, lane, count + 1, start)
    entries = read.claimed_entries if claimed else read.waiting_entries
    refs = read.claimed_refs if claimed else read.waiting_refs
    found: list[tuple[Position, str]] = [
        ((rank, "{:0>16}-{:0>16}".format(*entry.split("-")) + ref), ref)
        for entry, ref in zip(entries, refs, strict=True)
    ]
    later = [each for each in found if not after or each[0] > after]
    return Stretch(later, found[-1][0] if len(found) > count else None)


async def _read_sorted(
    shard: Shard, key: str, queue: str | None, after: Position | None, count: int
) -> Stretch:
    """`tasks.lua` makes the members of the timers, and `wait_queues.lua` those of `lines`."""
    prefix, ref_line = ("", -1) if key == "lines" else ("task\n", 1)
    name = shard.keys.fixed(key)
    read = await shard.call(_SORTED, (name, prefix, count, *(after or ())), (name,))
    parts = ((at, at[1].removeprefix(prefix).split("\n")) for at in read.found)
    refs = [(at, lines[ref_line]) for at, lines in parts if queue in (None, Lane(lines[0]).queue)]
    return Stretch(refs, read.reached)


async def _read_wait_queues(
    shard: Shard, names: set[str], after: Position | None, count: int
) -> Stretch:
    """It skips from the end of one to the start of the next."""
    starts = sorted((0.0, name + "\n") for name in names)
    current = after and after[1].partition("\n")[0]
    start = after if current in names else next((s for s in starts if not after or s > after), None)
    if start is None:
        return Stretch([], None)
    refs, reached = await _read_sorted(shard, "lines", None, start, count)
    return Stretch([each for each in refs if each[0][1].partition("\n")[0] in names], reached)


async def _read_ordered(
    shard: Shard, queue: str | None, after: Position | None, count: int
) -> Stretch:
    """`order.lua` makes these members."""
    start = max(after[1] if after else "", "order\n")
    members = await shard.read(
        TEXTS, "ZRANGE", "index", f"({start}", "(order\n~", "BYLEX", "LIMIT", 0, count
    )
    parts = ((each, each.split("\n")) for each in members)
    refs = [((0.0, at), it[-1]) for at, it in parts if queue in (None, Lane(it[-2]).queue)]
    return Stretch(refs, (0, members[-1]) if len(members) == count else None)


async def _has_held_format_1(shard: Shard) -> bool:
    layout = await shard.field("meta", "layout") or ""
    return (await shard.field("meta", "first_layout") or layout).startswith("1/")


async def sources(
    shard: Shard, place: Place, queue: str | None, with_runs: bool, budget: str | None
) -> list[Source]:
    """They also give jobs that have moved on, and actions: all of them only `with_runs`."""
    if place == "parked" and budget and shard.number == 0:
        names = {each.name for each in await budgets.blocked(shard, budget)}
        return [
            partial(_read_wait_queues, shard, {n for n in names if queue in (None, Lane(n).queue)})
        ]
    if place == "parked":
        # The first shard's wait queues are in order, which each shard's `parked` is not.
        return [partial(_read_sorted, shard, "lines", queue)] if shard.number == 0 else []
    if place == "behind":
        return [partial(_read_ordered, shard, queue)]
    if place == "delayed":
        counted = (name.partition("\n") for name in await index.counts(shard))
        if not any(kind == place and queue in (None, name) for kind, _, name in counted):
            return []
        keys = (
            ["job_timers", "timers"]
            if with_runs or await _has_held_format_1(shard)
            else ["job_timers"]
        )
        return [partial(_read_sorted, shard, key, queue) for key in keys]
    lanes = (lane for lane in await upkeep.all_lanes(shard) if queue in (None, lane.queue))
    return [partial(_read_lane, shard, lane, place == "processing") for lane in lanes]
