"""Fire the app's schedules. All workers try; for each tick, Redis lets one of them win."""

import math
from collections.abc import Collection

from queuety_async.jobs import reading
from queuety_async.jobs.job import Job
from queuety_async.jobs.schedules import Progress, Schedule, read_progress
from queuety_async.model import codec
from queuety_async.model.enums import JobStatus, Overlap
from queuety_async.store import jobs, runs, upkeep
from queuety_async.store.shard import Shard
from queuety_async.worker.alarm import Alarm
from queuety_async.worker.shift import Shift

_LONGEST_SLEEP, _BUFFER_PAUSE_MS = 30, 200


class Scheduler:
    def __init__(self, shift: Shift, schedules: Collection[Schedule]) -> None:
        self.alarm = Alarm()
        self._shift = shift
        self._schedules = schedules
        self._due_ms: dict[str, int] = {}
        self._held: set[str] = set()

    async def run(self) -> None:
        while True:
            await self.once()
            pause_ms = min(self.next_in_ms(), _BUFFER_PAUSE_MS if self._held else math.inf)
            await self.alarm.sleep(min(max(pause_ms, 1) / 1000, _LONGEST_SLEEP))

    def next_in_ms(self) -> float:
        """Leaves out a tick that is buffered, since it waits for a run to end and not for time."""
        shard_for = self._shift.store.shard_for_key
        waits = (
            due_ms - shard_for(name).courier.clock_ms()
            for name, due_ms in self._due_ms.items()
            if name not in self._held
        )
        return min(waits, default=math.inf)

    async def once(self) -> bool:
        """Returns whether anything was started."""
        started = False
        for schedule in list(self._schedules):
            shard = self._shift.store.shard_for_key(schedule.name)
            if self._due_ms.get(schedule.name, 0) <= shard.courier.clock_ms():
                started |= await self._tick(schedule, shard)
        return started

    async def _tick(self, schedule: Schedule, shard: Shard) -> bool:
        name, rule = schedule.name, str(schedule.rule)
        stored = await shard.field("schedules", name)
        progress, now_ms = read_progress(stored), shard.courier.now_ms
        self._held.discard(name)
        if progress is None or progress.rule != rule:
            progress, due = Progress(rule, now_ms, progress.last if progress else None), False
        elif progress.due_ms > now_ms:
            self._due_ms[name] = progress.due_ms
            return False
        else:
            watched = progress.last if schedule.overlap is not Overlap.ALLOW else None
            due = not (watched and await self._is_live(schedule, shard, watched))
            if not due and schedule.overlap is Overlap.BUFFER:
                self._held.add(name)
                return False
        effect = schedule.effect(shard) if due else None
        if effect and not isinstance(schedule.target, Job):
            self._shift.runtime.ensure_definition(shard, schedule.target.build())
        due_ms = schedule.rule.next_after(now_ms, progress.due_ms)
        following = codec.text(Progress(rule, due_ms, effect.target if effect else progress.last))
        won = await upkeep.tick_schedule(shard, name, stored or "", following, effect)
        self._due_ms[name] = due_ms if won else 0
        return won and due

    async def _is_live(self, schedule: Schedule, shard: Shard, last: str) -> bool:
        if isinstance(schedule.target, Job):
            job = await jobs.read(shard, last)
            live = (JobStatus.PENDING, JobStatus.PROCESSING)
            return job is not None and reading.status_of(job.status) in live
        run = await runs.read(shard, last, with_state=False)
        return run is not None and not run[0].has_ended
