"""Find why work stands still: one task of a job or run, or all the work of a shard."""

import asyncio
import contextlib

from queuety_async.kernel.handlers.handler import shown_labels
from queuety_async.model.enums import WaitReason
from queuety_async.model.errors import QueuetyError
from queuety_async.model.logs import log
from queuety_async.model.records import moment
from queuety_async.model.run_records import Wait
from queuety_async.store.operations import budgets, index, queues, tasks, upkeep
from queuety_async.store.operations.runs import PlacedTask
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store

_NO_WORKER = (
    "No worker is running: use `async with app.worker()`, or run "
    "`python -m queuety_async.worker module:app`."
)
_OBSTACLES = {
    "held": "is held after a RetryAfter",
    "concurrency": "is at its concurrency limit",
    "max_cost_units": "has too many cost units in flight",
    "rate": "has too few tokens",
    "turn": "is serving work that came earlier",
}
_MOST_CAUSES = 3
_LOOK_SECONDS = 1.0
_QUIET_SECONDS = 30.0


async def of_timers(shard: Shard) -> Wait | None:
    """Any worker fires the timers that are due."""
    return None if await tasks.workers(shard) else Wait(WaitReason.WORKER, "a worker")


async def _of_parked(store: Store, ref: str) -> Wait:
    found = await budgets.explain_wait(store.shards[0], ref)
    short = [budget.split(":", 1) for budget in found[::2]]
    reasons = [
        f"{sort} {name!r} {_OBSTACLES[obstacle]}"
        for (sort, name), obstacle in zip(short, found[1::2], strict=True)
    ]
    text = "a budget: " + ("; ".join(reasons) or "it has just been granted")
    return Wait(WaitReason.BUDGET, text, short[0][1] if short else None)


async def of_task(store: Store, shard: Shard, task: PlacedTask, is_retry: bool) -> Wait | None:
    """None if it is just in line."""
    if task.place == "parked":
        return await _of_parked(store, task.ref)
    if task.due_ms and task.due_ms > shard.clock_ms():
        if is_retry:
            return Wait(WaitReason.RETRY, "its retry", until=moment(task.due_ms))
        return Wait(WaitReason.DEADLINE, "its set time", until=moment(task.due_ms))
    queue, needed = task.lane.queue, task.lane.needs
    if needed:
        handlers = ", ".join(shown_labels(needed))
        return Wait(WaitReason.HANDLER, f"a worker that has {handlers}", handlers)
    paused, workers = await asyncio.gather(queues.paused(shard), tasks.workers(shard))
    if queue in paused:
        return Wait(WaitReason.PAUSED_QUEUE, f"the queue {queue!r} to be resumed", queue)
    if not any(worker.serves(queue) for worker in workers):
        return Wait(WaitReason.WORKER, f"a worker that serves the queue {queue!r}", queue)
    return None


async def missing_workers(shard: Shard) -> list[str]:
    """Sentences about the work of a shard that no worker will take."""
    workers = await tasks.workers(shard)
    if not workers:
        return [_NO_WORKER]
    causes = set()
    for lane in await upkeep.all_lanes(shard):
        queue, needed = lane.queue, lane.needs
        is_served = any(worker.serves(queue) for worker in workers)
        if (is_served and not needed) or not (await queues.read_lane(shard, lane)).waiting:
            continue
        if is_served:
            causes.add(f"Work waits for a worker whose app has {', '.join(shown_labels(needed))}.")
        else:
            causes.add(f"No worker serves the queue {queue!r}.")
    return sorted(causes)[:_MOST_CAUSES]


async def holds(shard: Shard) -> list[str]:
    """Sentences about the work of a shard that is held back on purpose."""
    causes = [f"The queue {queue!r} is paused." for queue in sorted(await queues.paused(shard))]
    counted = await index.counts(shard)
    if any(count and name.startswith("parked\n") for name, count in counted.items()):
        causes.insert(0, "Some work waits for a budget: see list_budgets().")
    return causes[:_MOST_CAUSES]


async def warn_of_stalled_waits(store: Store) -> None:
    """Runs while the app is entered. One loop serves all waits, so that a wait costs no timer."""
    earlier: set[str] = set()
    said: list[str] = []
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        slow = [
            shard for shard in store.shards if not earlier.isdisjoint(shard.hints.subscriptions)
        ]
        earlier = {subject for shard in store.shards for subject in shard.hints.subscriptions}
        if not slow:
            continue
        # The waits themselves report a Redis that is away.
        with contextlib.suppress(QueuetyError):
            found = await asyncio.gather(*(missing_workers(shard) for shard in slow))
            causes = sorted({cause for each in found for cause in each})
            if causes and causes != said:
                log.warning("waiting_without_a_worker", cause=" ".join(causes))
            said = causes
        await asyncio.sleep(_QUIET_SECONDS)
