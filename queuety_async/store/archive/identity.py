"""A namespace records which archive is its own, once and for good."""

import secrets
from collections.abc import Sequence

from queuety_async.store.archive.objects import Objects
from queuety_async.store.operations import archiving
from queuety_async.store.shard import Shard


async def _recorded(shards: Sequence[Shard]) -> str | None:
    """The first shard decides, unless it has lost its data."""
    for shard in shards:
        if identity := await archiving.identity(shard):
            return identity
    return None


async def adopt(shards: Sequence[Shard], objects: Objects) -> str:
    """Of the processes that offer a namespace its first archive, one wins. Others may raise."""
    if not (identity := await _recorded(shards)):
        await objects.create(offered := secrets.token_hex(8))
        if not await archiving.record_identity(shards[0], offered):
            await objects.discard(offered)
        identity = await archiving.identity(shards[0]) or offered
    await objects.verify(identity)
    return identity
