"""What the worker command and the test harness need of a worker beyond its public calls."""

import contextlib
import math
from collections.abc import Callable, Iterator

from queuety_async.worker.marks import Marks
from queuety_async.worker.standby import Lease
from queuety_async.worker.worker import Worker


class Oversight:
    def __init__(
        self,
        worker: Worker,
        marks: Marks | None = None,
        report: Callable[[], None] = lambda: None,
        may_work: Callable[[], bool] = lambda: True,
    ) -> None:
        """`report` is called before any work is claimed under a new lease, as that may hang."""
        self._worker = worker
        worker._marks, worker._lease_taken, worker._may_work = marks, report, may_work

    def look_for_work(self) -> None:
        self._worker._claimer.poke()

    @contextlib.contextmanager
    def hearing_of_failures(self, listener: Callable[[BaseException], None]) -> Iterator[None]:
        core = self._worker._core
        before, core.on_failure = core.on_failure, listener
        try:
            yield
        finally:
            core.on_failure = before

    async def write_statistics(self) -> None:
        await self._worker._statistics.write()

    async def next_due_in_ms(self) -> float:
        waits = [self._worker._scheduler.next_in_ms()]
        for each in self._worker._upkeeps:
            survey = await each.once()
            if survey.found_work:
                return 0
            waits.append((survey.next_timer_ms or math.inf) - each.shard.now_ms)
        return min(waits)

    def slow_handlers(self) -> set[str]:
        lingering = self._worker._core.lingering.values()
        return {work.handler.name for works in lingering for work in works}

    def leases(self) -> list[Lease]:
        return self._worker._leases()

    def hung_handlers(self) -> list[str]:
        """Those that have run on for a lease past their timeouts."""
        if not self._worker._exits:
            return []
        core = self._worker._core
        return sorted({work.handler.name for work in core.overdue(core.settings.lease_ms / 1000)})

    def has_handlers_on_the_loop(self) -> bool:
        # A worker has no core until it is entered.
        running = self._worker._core.running if self._worker._heartbeats else ()
        return any(task.in_handler for task in running)
