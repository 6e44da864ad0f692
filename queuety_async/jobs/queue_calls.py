"""The app's calls about queues, handlers' statistics and workers."""

import asyncio
from collections import Counter, defaultdict

from queuety_async.jobs import statistics
from queuety_async.kernel.handlers.handler import shown_labels
from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runtime import Calls
from queuety_async.model import checks
from queuety_async.model.enums import Priority
from queuety_async.model.job_records import HandlerStats, QueueStats, ServerInfo, WorkerInfo
from queuety_async.model.policy import DEFAULT_QUEUE
from queuety_async.store.operations import index, queues, tasks, upkeep
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT, Lane


class _Totals:
    """One queue's figures, summed over the shards."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.unhandled = Counter[str]()
        self.oldest_ms = -1
        self.paused = False

    def add_lane(self, name: Lane, lane: queues.LaneFigures) -> None:
        priority, needed = name.priority, name.needs
        self.counts["running"] += lane.claimed
        self.oldest_ms = max(self.oldest_ms, lane.oldest_age_ms)
        if needed:
            self.unhandled[", ".join(shown_labels(needed))] += lane.waiting
        else:
            self.counts["resumed" if priority == FRONT else Priority(priority).name] += lane.waiting

    def to_stats(self, queue: str) -> QueueStats:
        return QueueStats(
            queue=queue,
            depth={lane.name.lower(): self.counts[lane.name] for lane in reversed(Priority)},
            resumed=self.counts["resumed"],
            running=self.counts["running"],
            delayed=self.counts["delayed"],
            parked=self.counts["parked"],
            dead=self.counts["dead"],
            unhandled=dict(+self.unhandled),
            oldest_age=self.oldest_ms / 1000 if self.oldest_ms >= 0 else None,
            paused=self.paused,
            stuck=self.counts["stuck"],
            behind=self.counts["behind"],
        )


async def _add_shard(shard: Shard, only: str | None, totals: defaultdict[str, _Totals]) -> None:
    lanes = [lane for lane in await upkeep.all_lanes(shard) if only in (None, lane.queue)]
    counted, paused, read = await asyncio.gather(
        index.counts(shard),
        queues.paused(shard),
        asyncio.gather(*(queues.read_lane(shard, lane) for lane in lanes)),
    )
    for lane, figures in zip(lanes, read, strict=True):
        totals[lane.queue].add_lane(lane, figures)
    for name, count in counted.items():
        place, queue, *_ = name.split("\n")
        if place in ("delayed", "parked", "behind", "dead"):
            totals[queue].counts[place] += count
    for queue in paused:
        totals[queue].paused = True


class QueueCalls(Calls):
    async def _totals(self, only: str | None) -> defaultdict[str, _Totals]:
        totals = defaultdict[str, _Totals](_Totals)
        adding = (_add_shard(shard, only, totals) for shard in self._runtime.store.shards)
        workers, _ = await asyncio.gather(self.list_workers(), asyncio.gather(*adding))
        for queue, count in (each for worker in workers for each in worker.stuck.items()):
            totals[queue].counts["stuck"] += count
        return totals

    async def queue_stats(self, queue: str = DEFAULT_QUEUE) -> QueueStats:
        """How much of the queue's work is pending, running, delayed, parked or dead."""
        totals = await self._totals(checks.name(queue, "the queue"))
        return totals[queue].to_stats(queue)

    async def list_queues(self) -> list[QueueStats]:
        """The queues that have work, have had some lately, or are paused."""
        totals = await self._totals(None)
        return [totals[queue].to_stats(queue) for queue in sorted(totals)]

    async def pause_queue(self, queue: str = DEFAULT_QUEUE) -> None:
        """Stop workers from claiming more of a queue. What is running goes on."""
        await self._set_paused(queue, True)

    async def resume_queue(self, queue: str = DEFAULT_QUEUE) -> None:
        """Let workers claim from a paused queue again."""
        await self._set_paused(queue, False)

    async def _set_paused(self, queue: str, paused: bool) -> None:
        name, shards = checks.name(queue, "the queue"), self._runtime.store.shards
        with Partly() as partly:
            await partly.gather(queues.flag(shard, name, "paused", paused) for shard in shards)

    async def handler_stats(self, minutes: int = 60) -> list[HandlerStats]:
        """Attempts of jobs, actions and steps. Other processes' figures lag by up to a second."""
        checks.count(minutes, "minutes", most=queues.STATISTICS_MINUTES)
        shard = self._runtime.store.shards[0]
        if self._runtime.store is self._runtime.open_store:
            await asyncio.gather(*(write() for write in self._runtime.statistics_writers))
        await shard.clock_shift_ms()  # Brings the clock up to date.
        now = shard.clock_ms() // 60_000
        flat = await asyncio.gather(
            *(queues.read_statistics(shard, minute) for minute in range(now - minutes, now + 1))
        )
        return statistics.summarise(dict(zip(f[::2], f[1::2], strict=True)) for f in flat)

    async def list_workers(self) -> list[WorkerInfo]:
        """Workers whose leases have not run out. `seen_at` is the time of the last heartbeat."""
        return await tasks.workers(self._runtime.store.shards[0])

    async def server_info(self) -> list[ServerInfo]:
        """Each Redis node's address, shards and INFO."""
        return await self._runtime.store.servers()
