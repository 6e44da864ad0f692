"""List and count runs from the index."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple, TypeAlias

from queuety_async.kernel.handlers.handler import shown_labels
from queuety_async.kernel.handlers.registry import code_for_definition
from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runtime import Runtime
from queuety_async.model.enums import StateMachineStatus
from queuety_async.model.records import LeafCount, MachineCount, MissingHandlers
from queuety_async.model.table import Definition
from queuety_async.store.operations import finding, index
from queuety_async.store.operations.index import RunBucket
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard

# Takes a definition, the name of a state and a status.
Filter: TypeAlias = Callable[[Definition, str, StateMachineStatus], bool]
Listed: TypeAlias = tuple[RunView, Definition]


_STORED_STATUSES = ("running", "waiting", "paused", "completed", "failed", "cancelled")


class Group(NamedTuple):
    shard: Shard
    bucket: RunBucket
    definition: Definition
    status: StateMachineStatus


def of_kind(kind: str) -> Filter:
    return lambda definition, *_: definition.kind == kind


async def counts_by_shard(runtime: Runtime) -> Iterable[tuple[Shard, dict[str, int]]]:
    shards = runtime.store.shards
    return zip(shards, await asyncio.gather(*map(index.counts, shards)), strict=True)


async def groups(runtime: Runtime, wanted: Filter) -> list[Group]:
    """The index has a bucket for each definition, state and status that some run is in."""
    found = []
    for shard, counted in await counts_by_shard(runtime):
        in_shard = list(index.run_buckets(counted))
        in_use = await runtime.definitions_of(shard, {bucket.definition for bucket in in_shard})
        for bucket in in_shard:
            definition = in_use[bucket.definition]
            status = statuses.SHOWN_STATUS[bucket.status]
            if wanted(definition, bucket.state, status):
                found.append(Group(shard, bucket, definition, status))
    return found


async def definitions_in_use(runtime: Runtime) -> list[Definition]:
    found = await groups(runtime, lambda *_: True)
    return list({group.definition.id: group.definition for group in found}.values())


def buckets(definition: Definition, wanted: Filter) -> list[str]:
    """All that a matching run could be in, whether or not one is there at this moment."""
    places = [(state, status) for state in definition.by_name for status in _STORED_STATUSES]
    matched = [
        index.run_bucket(definition.id, state, status)
        for state, status in places
        if wanted(definition, state, statuses.SHOWN_STATUS[status])
    ]
    return [definition.id] if len(matched) == len(places) else matched


def leaf_buckets(definition: Definition, wanted: Filter, state: str | None) -> list[str] | None:
    """Where the runs are that are in this state, if it is in one region among several."""
    tree = definition.tree
    if not (state and state in definition.by_name and tree.regions_beside(state)):
        return None
    matched = (
        index.leaf_bucket(definition.id, leaf, status)
        for status in _STORED_STATUSES
        if wanted(definition, state, statuses.SHOWN_STATUS[status])
        for leaf in tree.witnesses(state)
    )
    return list(dict.fromkeys(matched))


async def if_wanted(runtime: Runtime, view: RunView, wanted: Filter) -> Listed | None:
    definition = await statuses.definition_of(runtime, view)
    is_wanted = wanted(definition, view.state_name, statuses.SHOWN_STATUS[view.status])
    return (view, definition) if is_wanted else None


async def pages(runtime: Runtime, wanted: Filter) -> AsyncIterator[list[Listed]]:
    """All that match, a bucket at a time, so that no page has to look at every bucket."""
    for group in await groups(runtime, wanted):
        cursor, more = None, True
        while more:
            items, cursor = await index.newest({group.shard: [group.bucket.bucket]}, cursor, 200)
            more = bool(cursor)
            views = await finding.rows(group.shard, [item.id for item in items])
            # A run may have moved on since the index was read.
            yield [each for view in views if (each := await if_wanted(runtime, view, wanted))]


async def counts(runtime: Runtime, kind: str) -> list[MachineCount]:
    sizes = Counter[tuple[str, str, str, str, StateMachineStatus]]()
    for _, bucket, definition, status in await groups(runtime, of_kind(kind)):
        version = definition.version or ""
        sizes[definition.name, version, definition.hash, bucket.state, status] += bucket.size
    return [
        MachineCount(name, version or None, digest, state, status, size)
        for (name, version, digest, state, status), size in sorted(sizes.items())
    ]


async def leaf_counts(runtime: Runtime) -> list[LeafCount]:
    sizes = Counter[tuple[str, str, str]]()
    for shard, counted in await counts_by_shard(runtime):
        places = list(index.live_places(counted))
        in_use = await runtime.definitions_of(shard, {place[0] for place in places})
        for definition_id, state, size in places:
            each = in_use[definition_id]
            if each.kind == "machine" and not each.tree.children[state]:
                sizes[each.name, each.version or "", state] += size
    return [
        LeafCount(name, version or None, state, size)
        for (name, version, state), size in sorted(sizes.items())
    ]


def can_go_on(definition: Definition, state: str, status: StateMachineStatus) -> bool:
    """Whether a run is live, or failed in a way that can be retried."""
    return not definition.by_name[state].terminal and status != StateMachineStatus.CANCELLED


async def missing_handlers(runtime: Runtime) -> list[MissingHandlers]:
    live, by_id = Counter[str](), {}
    for group in await groups(runtime, can_go_on):
        live[group.definition.id] += group.bucket.size
        by_id[group.definition.id] = group.definition
    found = []
    for definition_id, size in live.items():
        each = by_id[definition_id]
        if lacking := runtime.registry.lacks(code_for_definition(each)):
            found.append(
                MissingHandlers(
                    each.name, each.version, each.hash, size, shown_labels(lacking), each.kind
                )
            )
    return sorted(found, key=lambda missing: (missing.name, missing.definition_hash))
