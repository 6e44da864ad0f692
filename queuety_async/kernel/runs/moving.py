"""Export a run as a bundle, and import one so that it goes on from exactly there."""

import asyncio
import secrets
from collections.abc import Sequence

import anyio

from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import limits
from queuety_async.model.errors import RunNotFound, WrongStatus
from queuety_async.model.notes import Snapshot
from queuety_async.model.table import read_definition
from queuety_async.store import bundles
from queuety_async.store.operations import definitions, moving
from queuety_async.store.shard import Shard

_MOST_TRIES, _PAUSE_SECONDS = 50, 0.1


async def _read_still(shard: Shard, run_id: str, most_bytes: int) -> list[moving.ExportPage] | None:
    """None if the run changed between two pages."""
    pages, size = list[moving.ExportPage](), 0
    while not pages or pages[-1].part:
        page = await moving.export(shard, run_id, pages[-1] if pages else None)
        if page is None:
            raise RunNotFound(run_id)
        if pages and (page.version != pages[0].version or page.absent):
            return None
        if (size := size + sum(len(values) for _, values in page.pieces)) > most_bytes:
            raise bundles.too_large()
        pages.append(page)
    return pages


async def try_export(runtime: Runtime, run_id: str, most_bytes: int) -> tuple[bytes, str] | None:
    """The bundle and the run's version, unless it changed meanwhile."""
    shard = runtime.shard_of_run(run_id)
    if not (pages := await _read_still(shard, run_id, most_bytes)):
        return None
    named, absent = set(pages[0].definitions), pages[0].absent
    if not all([await definitions.is_collectable(shard, each) for each in named]):
        # Format 1 noted a migration only in the history.
        history = (await History.open(runtime, run_id, 0)).notes(live=False)
        named.update([note.definition async for _, note in history if isinstance(note, Snapshot)])
    documents = [(await runtime.definition(shard, each)).document for each in sorted(named)]
    pieces = [*await runtime.store.recall.pieces(absent)] if absent else []
    for part, values in (piece for page in pages for piece in page.pieces):
        pieces += ((part, each) for each in bundles.split(values, part in bundles.HASH_PARTS))
    bundle = bundles.Bundle(run_id, pages[0].view.key, documents, pieces)
    return await anyio.to_thread.run_sync(bundles.write, bundle), pages[0].version


async def export(runtime: Runtime, run_id: str) -> bytes:
    for _ in range(_MOST_TRIES):
        if exported := await try_export(runtime, run_id, limits.BUNDLE_BYTES):
            return exported[0]
        await anyio.sleep(_PAUSE_SECONDS)
    raise WrongStatus(f"{run_id!r} is large and keeps changing; pause it to export it.")


async def import_run(runtime: Runtime, data: bytes) -> str:
    bundle, store = await anyio.to_thread.run_sync(bundles.read, data), runtime.store
    own = store.shards[int(bundle.run_id[:2], 16) % len(store.shards)]
    shard = store.shard_for_key(bundle.key) if bundle.key else own
    run_id, importer = f"{shard.number:02x}{bundle.run_id[2:]}", secrets.token_hex(8)
    for document in bundle.definitions:
        definitions.forget(shard, definition := read_definition(document))
        runtime.ensure_definition(shard, definition)
    pages: list[Sequence[moving.Piece | None]] = [[None], *bundles.pages(bundle.pieces)]
    for page in pages:
        staged = await asyncio.gather(*(moving.stage(shard, run_id, importer, p) for p in page))
        if (outcome := staged[-1]) != "staged":
            break
    else:
        outcome = await moving.finish_import(shard, run_id, importer)
    if outcome == "imported":
        return run_id
    why = {"exists": "it is here already", "overtaken": "another import of it has begun"}
    taken = f"the run {outcome!r} has its idempotency key"
    raise WrongStatus(f"{run_id!r} cannot be imported: {why.get(outcome, taken)}.")
