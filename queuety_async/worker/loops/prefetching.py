"""Over a slow link, claim more tasks than there are slots, for as long as the tasks are quick.

Otherwise a worker could do only one task for each slot in a round trip.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from queuety_async.store.shard import Shard
from queuety_async.worker.core import WorkerCore
from queuety_async.worker.tasks.task import Task

_MOST, _MOST_A_SLOT = 1000, 10
# Beside two round trips, how long a task may wait here. After that, all go back for a while.
_WAIT_SECONDS, _REST_SECONDS = 0.05, 1


class Prefetcher:
    def __init__(self, core: WorkerCore, may_start: Callable[[], bool]) -> None:
        self._core = core
        self._may_start = may_start
        # Each with the time by which it must have started.
        self.waiting = deque[tuple[Task, float]]()
        self._wanted = 0
        self._wanted_until = self._resting_until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        core.on_new_token.append(self.waiting.clear)

    def room(self) -> int:
        """How many to claim beyond the free slots; less than 0 if those are spoken for."""
        if self._wanted and self._core.loop.time() > self._wanted_until:
            self._wanted = 0
        return self._wanted - len(self.waiting)

    def take(self, shard: Shard, claimed: list[Task], asked: int) -> None:
        """Start what there are slots for."""
        core = self._core
        slots = core.settings.concurrency
        fit = not self.waiting and len(core.running) + len(claimed) <= slots
        if fit and not shard.is_far:
            return self._start(claimed)
        now = core.loop.time()
        due = now + _WAIT_SECONDS + 2 * shard.round_trip
        if len(claimed) == asked and now > self._resting_until:
            # The last full claim came a moment ago, and has already been done.
            if now < self._wanted_until and not (core.running or self.waiting):
                self._wanted = min(2 * self._wanted + slots, _MOST_A_SLOT * slots, _MOST)
            self._wanted_until = due
        self.waiting += ((task, due) for task in claimed)
        self.fill_slots()
        if not self._timer:
            self._watch()
        return None

    def fill_slots(self) -> None:
        core = self._core
        count = min(core.settings.concurrency - len(core.running), len(self.waiting))
        if count > 0 and self._may_start():
            self._start([self.waiting.popleft()[0] for _ in range(count)])

    def revoke(self, ref: str) -> None:
        """Its next claim finds that it is no longer wanted."""
        for each in [each for each in self.waiting if each[0].ref == ref]:
            self.waiting.remove(each)
            each[0].put_back()

    def _start(self, claimed: list[Task]) -> None:
        core = self._core
        create, clean_context = core.loop.create_task, core.runtime.clean_context.copy
        for task in claimed:
            task.runner = create(task.run(), context=clean_context())
        core.running.update(claimed)
        core.started += len(claimed)

    def _watch(self) -> None:
        loop, self._timer = self._core.loop, None
        if self.waiting and self.waiting[0][1] > loop.time():
            self._timer = loop.call_at(self.waiting[0][1], self._watch)
        elif self.waiting:
            self.put_back()

    def put_back(self) -> None:
        self._wanted, self._resting_until = 0, self._core.loop.time() + _REST_SECONDS
        while self.waiting:
            self.waiting.popleft()[0].put_back()
        self._core.slot_freed()
