"""Store definitions. Each shard has a hash with the whole document under its id, and its rows."""

import itertools

from queuety_async.model import codec
from queuety_async.model.table import (
    Definition,
    read_definition,
)
from queuety_async.store.operations.rows import rows_of
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import lane_of
from queuety_async.store.transport.batch import Operation

# A definition that no run has and no process has stored for this long is collected.
UNUSED_FOR_MS = 3_600_000
_STORE = Operation[bool]("store_definition", retries_forever=True)


def expect_lanes(shard: Shard, definition: Definition) -> None:
    shard.transport.expect_lane(lane_of(definition.priority, definition.queue))
    for work in (*(state.action for state in definition.states), *definition.jobs):
        if work:
            shard.transport.expect_lane(lane_of(work.priority, work.queue))


def is_fresh(shard: Shard, definition_id: str) -> bool:
    return shard.transport.clock_ms() < shard.transport.stored_definitions.get(definition_id, 0)


def ensure(shard: Shard, definition: Definition) -> bool:
    """Store it unless this process has lately, which keeps it from being collected."""
    if is_fresh(shard, definition.id):
        return False
    stored, now_ms = shard.transport.stored_definitions, shard.transport.clock_ms()
    for stale in list(itertools.takewhile(lambda each: stored[each] <= now_ms, stored)):
        del stored[stale]
    stored[definition.id] = now_ms + UNUSED_FOR_MS // 6
    _store(shard, definition)
    return True


async def is_collectable(shard: Shard, definition_id: str) -> bool:
    """One that format 1 stored is not (`store_definition.lua`)."""
    return await shard.field("definitions", f"fields {definition_id}") is not None


def forget(shard: Shard, definition: Definition) -> None:
    shard.transport.stored_definitions.pop(definition.id, None)


def _store(shard: Shard, definition: Definition) -> None:
    fields = [definition.id, definition.document]
    for name, row in rows_of(definition):
        fields += f"{definition.id}\n{name}", codec.text(row)
    expect_lanes(shard, definition)
    shard.batcher.merge(_STORE, (), [fields], sum(map(len, fields)))


async def read(shard: Shard, definition_id: str) -> Definition | None:
    document = await shard.field("definitions", definition_id)
    if document is None:
        return None
    definition = read_definition(document)
    expect_lanes(shard, definition)
    return definition
