"""Find a page of the runs that pass some filters, newest first.

The candidates come from the narrowest source that the filters allow: a key, a parent's children,
the keys with a prefix, or else the index. Each is then read and checked against all the filters.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from typing import TypeAlias

from queuety_async.kernel.runs import listing, sending, statuses
from queuety_async.kernel.runs.listing import Filter, Listed
from queuety_async.kernel.runs.search import Search, check_spelling
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, limits
from queuety_async.model.records import Page, moment
from queuety_async.model.table import Definition
from queuety_async.store.operations import finding, index, runs
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard

# Runs in the order of the listing, and whether any follow them.
_Batches: TypeAlias = AsyncGenerator[tuple[list[RunView], bool]]

# Candidates that come in no order must all be read. Beyond this many, the index is the shorter way.
_MOST_UNORDERED = 10_000
_LARGEST_BATCH = 1_000
# A stamp runs a little ahead of the clock within a batch, and the clocks of two nodes may differ.
_STAMP_LEAD_MS, _CLOCK_SKEW_MS = 10, 60_000


async def read_rows(runtime: Runtime, run_ids: Iterable[str]) -> list[RunView]:
    """The runs that still exist, newest first, each with the indexed keys of its state."""
    by_shard = defaultdict[Shard, list[str]](list)
    for run_id in dict.fromkeys(run_ids):
        by_shard[runtime.shard_of_run(run_id)].append(run_id)
    read = await asyncio.gather(*(finding.rows(*each) for each in by_shard.items()))
    return sorted((view for views in read for view in views), key=statuses.cursor_of, reverse=True)


async def _with_key(runtime: Runtime, key: str, definitions: Iterable[Definition]) -> list[str]:
    run_keys = {runs.run_key(each.kind, each.name, key) for each in definitions}
    return [*filter(None, await asyncio.gather(*(sending.find(runtime, k) for k in run_keys)))]


async def _with_prefix(runtime: Runtime, name: str | None, prefix: str) -> list[str] | None:
    shards = runtime.store.shards
    most = _MOST_UNORDERED // len(shards)
    found = await asyncio.gather(*(finding.keyed(shard, name, prefix, most) for shard in shards))
    return None if most in map(len, found) else [run_id for some in found for run_id in some]


async def _children(runtime: Runtime, parent: str) -> tuple[list[str] | None, float]:
    """Their ids if the parent can give them all, and a time before which there is none."""
    shard = runtime.store.shard_of(parent)
    lineage = shard and await finding.lineage(shard, parent)
    if not (shard and lineage):
        return None, 0
    stamp, knows_all = lineage
    earliest_ms, found, before = index.stamp_ms(stamp) - _CLOCK_SKEW_MS, list[str](), None
    while knows_all and (some := await runs.children(shard, parent, before, _LARGEST_BATCH)):
        if some[0] > _MOST_UNORDERED:
            break
        found, before = found + some[1], some[0] - _LARGEST_BATCH + 1
        if before <= 1:
            return found, earliest_ms
    return None, earliest_ms


async def _from_index(
    runtime: Runtime,
    buckets: list[str],
    search: Search,
    earliest_ms: float,
    cursor: str | None,
    count: int,
) -> _Batches:
    # A run enters no state before it is created.
    ends = [ms for ms in (search.created_before, search.entered_before) if ms is not None]
    bounds = [index.cursor_from(moment(ms + _STAMP_LEAD_MS)) for ms in ends]
    cursor = min(filter(None, [cursor, *bounds]), default=None)
    where = codec.to_fields(search.where, "where") or None
    by_shard = dict.fromkeys(runtime.store.shards, buckets)
    while True:
        items, cursor = await index.newest(by_shard, cursor, count, where)
        recent = [item.id for item in items if index.stamp_ms(item.cursor) >= earliest_ms]
        more = bool(cursor and index.stamp_ms(cursor) >= earliest_ms)
        yield await read_rows(runtime, recent), more
        if not more:
            return
        count = min(4 * count, _LARGEST_BATCH)


async def _candidates(
    runtime: Runtime,
    definitions: Collection[Definition],
    wanted: Filter,
    search: Search,
    cursor: str | None,
    count: int,
) -> _Batches:
    # The index of keys knows only a run's own bucket.
    state = None if search.where else search.state
    buckets = {
        each.id: listing.leaf_buckets(each, wanted, state) or listing.buckets(each, wanted)
        for each in definitions
    }
    run_ids, earliest_ms = None, 0.0
    if search.key:
        run_ids = await _with_key(runtime, search.key, (d for d in definitions if buckets[d.id]))
    elif search.parent:
        run_ids, earliest_ms = await _children(runtime, search.parent)
    elif search.key_prefix and not search.where:
        run_ids = await _with_prefix(runtime, search.name, search.key_prefix)
    if run_ids is not None:
        views = await read_rows(runtime, run_ids)
        yield [view for view in views if not cursor or statuses.cursor_of(view) < cursor], False
        return
    earliest_ms = max(earliest_ms, search.created_after or 0)
    matched = [bucket for some in buckets.values() for bucket in some]
    async for batch in _from_index(runtime, matched, search, earliest_ms, cursor, count):
        yield batch


async def page(
    runtime: Runtime, wanted: Filter, search: Search, limit: int, cursor: str | None
) -> Page[Listed]:
    """Only the last page is short."""
    checks.count(limit, "limit", most=limits.PAGE)
    cursor = None if cursor is None else index.checked_cursor(cursor)
    in_use = await listing.definitions_in_use(runtime)
    await check_spelling(runtime, search, in_use)
    definitions = [each for each in in_use if search.is_indexed_in(each)]
    found = Page[Listed]()
    async with aclosing(
        _candidates(runtime, definitions, wanted, search, cursor, limit)
    ) as batches:
        async for views, more in batches:
            for view in views:
                # A run may also have moved on since the index was read.
                listed = await listing.if_wanted(runtime, view, wanted)
                if listed and search.admits(*listed):
                    found.append(listed)
                    if len(found) == limit:
                        is_last = view is views[-1] and not more
                        return Page(found, None if is_last else statuses.cursor_of(view))
    return found
