"""Reads for listings of runs, beside those of the index."""

import asyncio
import re
from collections.abc import Sequence
from typing import TypeAlias

from queuety_async.model.table import ID_LENGTH
from queuety_async.store.operations.runs import run_key
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

_ROWS_A_CALL, _ORIGINS_A_CALL = 200, 1000
_Lineage: TypeAlias = tuple[str, bool] | None
_ROWS = Operation[list[RunView]]("read_rows", Access.READS)
_ORIGINS = Operation[list[str]]("read_origins", Access.READS)
_LINEAGE = Operation[_Lineage]("read_lineage", Access.READS)


async def rows(shard: Shard, run_ids: Sequence[str]) -> list[RunView]:
    """Those that exist, each with the indexed keys of its state."""
    views: list[RunView] = []
    for first in range(0, len(run_ids), _ROWS_A_CALL):
        # One at a time, or they would share a script call.
        some = run_ids[first : first + _ROWS_A_CALL]
        views += await shard.call(_ROWS, (some,), tuple(shard.keys.named("run", i) for i in some))
    return views


async def cursors(shard: Shard, run_ids: Sequence[str]) -> dict[str, str]:
    """The ids of those that exist, by their places in a listing."""
    found: dict[str, str] = {}
    for first in range(0, len(run_ids), _ORIGINS_A_CALL):
        some = run_ids[first : first + _ORIGINS_A_CALL]
        keys = [shard.keys.named("run", each) for each in some]
        origins = zip(some, await shard.call(_ORIGINS, (keys,), keys), strict=True)
        found |= {origin[ID_LENGTH:] + each: each for each, origin in origins if origin}
    return found


def lineage(shard: Shard, run_id: str) -> asyncio.Future[_Lineage]:
    return shard.call(_LINEAGE, (run_id,), shard.keys.run(run_id)[:1])


def _literally(text: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", text)


async def keyed(shard: Shard, name: str | None, key_prefix: str, most: int) -> list[str]:
    """The ids of at most `most` runs, of either kind, whose idempotency keys start so."""
    found = []
    pattern = run_key("?", _literally(name) if name else "*", _literally(key_prefix)) + "*"
    async for _, run_id in shard.scan("run_keys", pattern):
        found.append(run_id)
        if len(found) == most:
            break
    return found


async def stored_documents(shard: Shard) -> set[str]:
    """Those of all the definitions that are stored, whether or not a run has them."""
    return {document async for _, document in shard.scan("definitions", "[0-9a-f]" * ID_LENGTH)}
