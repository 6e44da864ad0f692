"""Fill an unused namespace from a file. If that stops, doing it again goes on from there."""

import asyncio
from collections import deque
from typing import BinaryIO

from queuety_async.model.errors import ConfigurationError, WrongStatus
from queuety_async.store.archive.identity import adopt
from queuety_async.store.operations import archiving, namespaces
from queuety_async.store.store import Store
from queuety_async.store.transfer import frames

_REFUSALS = {
    "in use": "it has runs, jobs, budgets or workers",
    "another": "it holds half of another export",
}


def examine(file: BinaryIO) -> tuple[str, frames.Summary]:
    """Read it all, so that a bad file changes nothing. Returns the export's id and summary."""
    (last,) = deque(frames.read(file), maxlen=1)
    assert last.summary
    return last.export_id, last.summary


async def import_namespace(
    store: Store, file: BinaryIO, export_id: str, summary: frames.Summary
) -> None:
    """The namespace must have as many shards as the summary says."""
    if not await _begin(store, export_id, dry_run=True):
        return
    if summary.archived and not store.archive.is_set:
        raise ConfigurationError(
            f"the export has {summary.archived:,} archived runs, so it needs an archive to go "
            "into. Give --app, or set $QUEUETY_ARCHIVE_URL."
        )
    # A new identity keeps the copy's objects apart from the original's, even in one bucket.
    identity = await adopt(store.shards, store.archive) if store.archive.is_set else ""
    await _begin(store, export_id, dry_run=False)
    done = [int(await shard.field("meta", "import:done") or 0) for shard in store.shards]
    for shard in store.shards if identity else ():
        await archiving.record_identity(shard, identity)
    for frame in frames.read(file):
        if frame.number > done[frame.shard]:
            objects = frame.objects.items()
            await asyncio.gather(*(store.archive.put(identity, *each) for each in objects))
            await namespaces.write(store.shards[frame.shard], frame.number, frame.pages)
    for shard in store.shards:
        await shard.write("HDEL", "meta", "moving")


async def _begin(store: Store, export_id: str, dry_run: bool) -> bool:
    """Returns whether anything is left to do."""
    found = {await namespaces.begin_import(shard, export_id, dry_run) for shard in store.shards}
    for outcome, why in _REFUSALS.items():
        if outcome in found:
            raise WrongStatus(
                f"the namespace {store.namespace!r} cannot take an import: {why}. Name a new one "
                "with --namespace."
            )
    return "begun" in found
