"""Fire the app's schedules. All workers try; for each tick, Redis lets one of them win.

In a deploy, workers may go by different rules for one schedule. Each fires its own rule's ticks,
and a tick stands for all that are due by then. The tick of another rule is made up only if it came
due before this worker started, when there may have been no worker at all.
"""

import math
from collections.abc import Collection

from queuety_async.jobs.job import Job
from queuety_async.jobs.schedules import Progress, Schedule, read_progress
from queuety_async.model import codec
from queuety_async.model.enums import Overlap
from queuety_async.store.operations import jobs, runs, upkeep
from queuety_async.store.shard import Shard
from queuety_async.worker.core import WorkerCore
from queuety_async.worker.loops.alarm import Alarm

_LONGEST_SLEEP, _BUFFER_PAUSE_MS = 30, 200


class Scheduler:
    def __init__(self, core: WorkerCore, schedules: Collection[Schedule]) -> None:
        self.alarm = Alarm()
        self._core = core
        self._schedules = schedules
        self._due_ms: dict[str, int] = {}
        self._held: set[str] = set()
        self._looked_at = core.loop.time()
        self._started_ms: dict[str, int] = {}

    async def run(self) -> None:
        while True:
            await self.once()
            pause_ms = min(self.next_in_ms(), _BUFFER_PAUSE_MS if self._held else math.inf)
            await self.alarm.sleep(min(max(pause_ms, 1) / 1000, _LONGEST_SLEEP))

    def next_in_ms(self) -> float:
        """Leaves out a tick that is buffered, since it waits for a run to end and not for time."""
        shard_for = self._core.store.shard_for_key
        waits = (
            due_ms - shard_for(name).clock_ms()
            for name, due_ms in self._due_ms.items()
            if name not in self._held
        )
        return min(waits, default=math.inf)

    async def once(self) -> bool:
        """Returns whether anything was started."""
        started, now = False, self._core.loop.time()
        if looks_at_all := now - self._looked_at >= _LONGEST_SLEEP:
            self._looked_at = now
        for schedule in list(self._schedules):
            shard = self._core.store.shard_for_key(schedule.name)
            # Now and then also when nothing is due, since another rule's tick drops this one's.
            if looks_at_all or self._due_ms.get(schedule.name, 0) <= shard.clock_ms():
                started |= await self._tick(schedule, shard)
        return started

    async def _tick(self, schedule: Schedule, shard: Shard) -> bool:
        name, rule = schedule.name, str(schedule.rule)
        stored = await upkeep.schedule_state(shard, name)
        progress, now_ms = read_progress(stored), shard.now_ms
        started_ms = self._started_ms.setdefault(name, now_ms)
        self._held.discard(name)
        last, ticked_ms = (progress.last, progress.ticked_ms) if progress else (None, now_ms)
        others = progress.by_rule if progress else {}
        due_ms = others.pop(rule, None) or schedule.rule.first_due(ticked_ms, started_ms)
        ticks = due_ms <= now_ms or any(each <= started_ms for each in others.values())
        starts = ticks and not (last and await self._must_wait(schedule, shard, last))
        if ticks and not starts and schedule.overlap is Overlap.BUFFER:
            self._held.add(name)
            return False
        effect = schedule.effect(shard) if starts else None
        if effect and not isinstance(schedule.target, Job):
            self._core.runtime.ensure_definition(shard, schedule.target.build())
        if ticks:
            # The workers of other rules, if there are any left, put theirs back.
            ticked_ms, others = now_ms, {}
            due_ms = schedule.rule.next_after(now_ms, due_ms if due_ms <= now_ms else now_ms)
        others = {other: each for other, each in others.items() if each > now_ms}
        following = Progress(rule, due_ms, effect.target if effect else last, ticked_ms, others)
        won = (progress and progress.by_rule == following.by_rule) or await upkeep.tick_schedule(
            shard, name, stored or "", codec.text(following), effect
        )
        self._due_ms[name] = min(following.by_rule.values()) if won else 0
        return won and starts

    async def _must_wait(self, schedule: Schedule, shard: Shard, last: str) -> bool:
        if schedule.overlap is Overlap.ALLOW:
            return False
        if job := await jobs.read(self._core.store.shard_of(last) or shard, last):
            return job.status not in jobs.ENDED
        run = await runs.read(shard, last, with_state=False)
        return run is not None and not run[0].has_ended
