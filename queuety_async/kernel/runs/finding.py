"""Find a page of the runs that pass some filters, newest first.

The candidates come from the narrowest source that the filters allow: a key, a parent's children,
or else the index, and for a rare prefix the keys that have it. Each is then read and checked
against all the filters.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from itertools import starmap
from typing import TypeAlias

from msgspec.structs import replace

from queuety_async.kernel.runs import listing, sending, statuses
from queuety_async.kernel.runs.listing import Filter, Listed
from queuety_async.kernel.runs.search import Search, check_spelling
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, limits
from queuety_async.model.errors import RunNotFound
from queuety_async.model.records import Page, moment
from queuety_async.model.run_records import RunRow
from queuety_async.model.table import Definition
from queuety_async.store.operations import finding, index, runs
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard

# Runs in the order of the listing, and whether any follow them.
_Batches: TypeAlias = AsyncGenerator[tuple[list[RunView], bool]]

# Candidates that come in no order must all be placed. Beyond so many, the index is the shorter way.
_MOST_CHILDREN, _MOST_PREFIXED = 10_000, 200_000
_LARGEST_BATCH, _SIFTED_FIRST = 1_000, 400
# A stamp runs a little ahead of the clock within a batch, and the clocks of two nodes may differ.
_STAMP_LEAD_MS, _CLOCK_SKEW_MS = 10, 60_000


def _by_shard(runtime: Runtime, run_ids: Iterable[str]) -> dict[Shard, list[str]]:
    by_shard = defaultdict[Shard, list[str]](list)
    for run_id in dict.fromkeys(run_ids):
        by_shard[runtime.shard_of_run(run_id)].append(run_id)
    return by_shard


async def read_rows(runtime: Runtime, run_ids: Iterable[str]) -> list[RunView]:
    """The runs that still exist, newest first, each with the indexed keys of its state."""
    read = await asyncio.gather(*starmap(finding.rows, _by_shard(runtime, run_ids).items()))
    return sorted((view for views in read for view in views), key=statuses.cursor_of, reverse=True)


async def _in_order(
    runtime: Runtime, run_ids: list[str], cursor: str | None, count: int
) -> _Batches:
    read = await asyncio.gather(*starmap(finding.cursors, _by_shard(runtime, run_ids).items()))
    placed = sorted((each for found in read for each in found.items()), reverse=True)
    left = [run_id for place, run_id in placed if not cursor or place < cursor]
    while left:
        some, left = left[:count], left[count:]
        yield await read_rows(runtime, some), bool(left)
        count = min(4 * count, _LARGEST_BATCH)


async def _with_key(runtime: Runtime, key: str, definitions: Iterable[Definition]) -> list[str]:
    run_keys = {runs.run_key(each.kind, each.name, key) for each in definitions}
    return [*filter(None, await asyncio.gather(*(sending.find(runtime, k) for k in run_keys)))]


async def _with_prefix(runtime: Runtime, search: Search) -> list[str] | None:
    shards, name, prefix = runtime.store.shards, search.name, search.key_prefix or ""
    most = _MOST_PREFIXED // len(shards)
    found = await asyncio.gather(*(finding.keyed(shard, name, prefix, most) for shard in shards))
    return None if most in map(len, found) else [run_id for some in found for run_id in some]


async def started_by(runtime: Runtime, run_id: str, most: float = math.inf) -> list[str] | None:
    """The ids of all its children. None if the run is gone, or has more than `most`."""
    shard, started, before = runtime.shard_of_run(run_id), list[str](), None
    while found := await runs.children(shard, run_id, before, _LARGEST_BATCH):
        if found[0] > most:
            break
        started += found[1]
        if (before := found[0] - _LARGEST_BATCH + 1) <= 1:
            return started
    return None


async def children(runtime: Runtime, run_id: str, limit: int, before: int | None) -> Page[RunRow]:
    """A child's cursor is its number in its parent's list."""
    found = await runs.children(runtime.shard_of_run(run_id), run_id, before, limit)
    if found is None:
        raise RunNotFound(run_id)
    first, run_ids = found
    views, rows = {view.id: view for view in await read_rows(runtime, run_ids)}, []
    for place, child_id in enumerate(run_ids):
        if view := views.get(child_id):
            row = statuses.to_run_row(runtime, view, await statuses.definition_of(runtime, view))
            rows.append(replace(row, cursor=str(first - place)))
    return Page(rows, str(first - limit + 1) if first > limit else None)


async def _with_parent(runtime: Runtime, parent: str) -> tuple[list[str] | None, float]:
    """Their ids if the parent can give them all, and a time before which there is none."""
    shard = runtime.store.shard_of(parent)
    if not (shard and (lineage := await finding.lineage(shard, parent))):
        return None, 0
    stamp, knows_all = lineage
    run_ids = await started_by(runtime, parent, _MOST_CHILDREN) if knows_all else None
    return run_ids, index.stamp_ms(stamp) - _CLOCK_SKEW_MS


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
    by_prefix = search.key_prefix and not (search.where or search.parent)
    if search.key:
        run_ids = await _with_key(runtime, search.key, (d for d in definitions if buckets[d.id]))
    elif search.parent:
        run_ids, earliest_ms = await _with_parent(runtime, search.parent)
    if run_ids is None:
        earliest_ms, sifted = max(earliest_ms, search.created_after or 0), 0
        matched = [bucket for some in buckets.values() for bucket in some]
        async for views, more in _from_index(runtime, matched, search, earliest_ms, cursor, count):
            yield views, more
            was_short, sifted = sifted < _SIFTED_FIRST, sifted + len(views)
            # A prefix that is common among the newest runs has filled its page by now.
            if by_prefix and more and was_short and sifted >= _SIFTED_FIRST:
                cursor = statuses.cursor_of(views[-1])
                if (run_ids := await _with_prefix(runtime, search)) is not None:
                    break
    async for batch in _in_order(runtime, run_ids or [], cursor, count):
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
