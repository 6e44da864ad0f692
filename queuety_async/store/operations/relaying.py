"""What it takes to relay effects, beyond the worker's loop that does so."""

import asyncio
from collections.abc import Iterable, Sequence

import msgspec

from queuety_async.store.operations import definitions, upkeep
from queuety_async.store.operations.upkeep import Relayed
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

START = "0-0"
_READ = Operation[tuple[list[Relayed], str]]("read_outbox", Access.READS)


class _Start(msgspec.Struct):
    definition: str


async def send(
    source: Shard, shards: Sequence[Shard], effects: Sequence[Relayed]
) -> list[asyncio.Future[bool]]:
    """The effects are the oldest for their shards. Each reply says if one has been applied."""
    await _share_definitions(source, shards, effects)
    previous, replies = dict[int, str](), []
    for effect in effects:
        after, previous[effect.shard] = previous.get(effect.shard, START), effect.entry
        replies.append(upkeep.relay(shards[effect.shard], source, effect, after))
    return replies


async def _share_definitions(
    source: Shard, shards: Sequence[Shard], effects: Iterable[Relayed]
) -> None:
    """Only the source keeps a definition for as long as a start waits in its outbox."""
    needed = {
        (shards[each.shard], msgspec.json.decode(each.body, type=_Start).definition)
        for each in effects
        if each.kind == "start" and each.shard != source.number
    }
    for target, wanted in needed:
        is_lacking = not definitions.is_fresh(target, wanted)
        if is_lacking and (definition := await definitions.read(source, wanted)):
            definitions.ensure(target, definition)


async def flush(source: Shard, shards: Sequence[Shard]) -> None:
    """Apply all that is in the outbox now, whether or not any worker runs."""
    # As a write, this waits for `durability`, so that no effect outlives the commit that made it.
    left = await source.write("XLEN", "outbox")
    while left > 0 and (effects := (await source.call(_READ, (START, {})))[0][:left]):
        replies = await asyncio.gather(*await send(source, shards, effects))
        if applied := [each.entry for each, done in zip(effects, replies, strict=True) if done]:
            await upkeep.trim_outbox(source, applied)
        left -= len(applied)
