"""Clear cancelled work out of the lanes that wait for a handler.

Elsewhere a worker drops a stale task as it claims it, but these lanes may never have a reader.
"""

import asyncio

from queuety_async.store.operations import actions, jobs, runs
from queuety_async.store.operations.messages import Stale
from queuety_async.store.shard import NUMBER, Shard
from queuety_async.store.task_names import run_task
from queuety_async.store.transport.batch import Access, Operation

_PAGE = 500
_ENTRIES = Operation[list[tuple[str, list[str]]]]("command", Access.READS)


async def _is_stale(shard: Shard, ref: str) -> bool:
    task = run_task(ref)
    if task is None:
        return not await jobs.is_live(shard, ref)
    if task.fencing_token is not None:
        return type(await actions.load(shard, task.run_id, task.fencing_token, False)) is Stale
    found = await runs.read(shard, task.run_id, with_state=False)
    return found is None or found[0].has_ended


async def drop_stale(shard: Shard, lane: str) -> None:
    """Stops at the first page with nothing stale, so that a live backlog costs little."""
    key = shard.keys.named("lane", lane)
    while True:
        read = ("XRANGE", key, "-", "+", "COUNT", _PAGE)
        entries = await shard.call(_ENTRIES, (False, read), lanes=(lane,))
        verdicts = await asyncio.gather(*(_is_stale(shard, fields[1]) for _, fields in entries))
        stale = [entry for (entry, _), gone in zip(entries, verdicts, strict=True) if gone]
        if not stale:
            return
        await shard.call(NUMBER, (True, ("XDEL", key, *stale)), lanes=(lane,))
