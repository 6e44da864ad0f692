"""A worker's life: take leases, run its loops, and drain. It installs no signal handlers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

import anyio

from queuety_async.jobs.schedules import Schedule
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError, QueuetyError
from queuety_async.model.job_records import WorkerHealth
from queuety_async.model.logs import log
from queuety_async.store.background import RESTART_SECONDS, detached, keep_going, stop, to_the_end
from queuety_async.store.operations import tasks
from queuety_async.store.operations.upkeep import evict
from queuety_async.store.transport.hints import WorkHint
from queuety_async.worker import memory
from queuety_async.worker.core import WorkerCore
from queuety_async.worker.loops.archiving import Archiver
from queuety_async.worker.loops.blocked_loop import LoopWatch, report_blocked_loop
from queuety_async.worker.loops.claiming import Claimer
from queuety_async.worker.loops.heartbeat import Heartbeat
from queuety_async.worker.loops.scheduling import Scheduler
from queuety_async.worker.loops.statistics import Statistics
from queuety_async.worker.loops.upkeep import Upkeep
from queuety_async.worker.marks import Marks
from queuety_async.worker.settings import WorkerSettings
from queuety_async.worker.standby import Lease, looking

_UNWIND_SECONDS, _HAND_BACK_SECONDS = 1, 3
_FIRST_BEAT_SECONDS = 2


class Worker:
    """An async context manager, made by `app.worker()`. Entering it also enters the app."""

    def __init__(
        self,
        app: AbstractAsyncContextManager[Any],
        runtime: Runtime,
        schedules: Collection[Schedule],
        settings: WorkerSettings,
    ) -> None:
        self._app = app
        self._runtime = runtime
        self._schedules = schedules
        self._settings = settings
        self._exits: AsyncExitStack | None = None
        self._failures: dict[str, tuple[float, str]] = {}
        self._waiting_for_memory = False
        self._heartbeats: list[Heartbeat] = []
        self._marks: Marks | None = None
        self._lease_taken: Callable[[], None] = lambda: None
        # The test harness holds a worker back through this.
        self._may_work: Callable[[], bool] = lambda: True

    async def __aenter__(self) -> Self:
        if self._exits:
            raise ConfigurationError("this worker is already running; make another.")
        async with AsyncExitStack() as on_failure:
            await on_failure.enter_async_context(self._app)
            exits = AsyncExitStack()
            on_failure.push_async_callback(lambda: to_the_end(exits.aclose()))
            self._assemble()
            exits.push_async_callback(self._hand_back)
            await self._start(exits)
            self._exits = exits
            on_failure.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        exits, self._exits = self._exits, None
        assert exits
        try:
            # A cancelled scope around the worker must not cut the drain short.
            with anyio.CancelScope(shield=True):
                await self._drain()
        finally:
            try:
                await to_the_end(exits.aclose())
            finally:
                await self._app.__aexit__(None, None, None)

    def _assemble(self) -> None:
        self._core = core = WorkerCore(self._runtime, self._settings)
        core.marks, core.lease_taken = self._marks, self._lease_taken
        self._findings: dict[str, tasks.Finding] = {}
        self._handed_back = 0
        self._memory = memory.MemoryGate(self._settings.max_memory)
        self._claimer = Claimer(core, self._may_claim)
        core.slot_freed = self._claimer.poke
        self._heartbeats = [Heartbeat(core, shard, self._claimer) for shard in core.store.shards]
        self._upkeeps = [Upkeep(core, shard) for shard in core.store.shards]
        self._statistics = Statistics(core)
        self._archiver = Archiver(core)
        self._scheduler = Scheduler(core, self._schedules)

    async def _start(self, exits: AsyncExitStack) -> None:
        core = self._core
        for heartbeat, upkeep in zip(self._heartbeats, self._upkeeps, strict=True):
            hints, tell = heartbeat.shard.hints, partial(self._hear, heartbeat, upkeep)
            await hints.add_worker(tell)
            exits.callback(hints.remove_worker, tell)
        # An ordinary call, which gives up if Redis is away, and which sets the clock.
        await core.store.shards[0].clock_shift_ms()
        await self._archiver.start()
        # A shard that is away must not keep the worker from the others.
        with anyio.move_on_after(_FIRST_BEAT_SECONDS):
            await asyncio.gather(*(heartbeat.beat() for heartbeat in self._heartbeats))
        self._start_loops(exits)
        exits.push_async_callback(self._stop_work)
        watch = LoopWatch(core, self._leases)
        exits.enter_context(looking(watch.look, self._settings.heartbeat))
        self._runtime.statistics_writers.append(self._statistics.write)
        exits.callback(self._runtime.statistics_writers.remove, self._statistics.write)
        served = sorted(self._settings.queues) if self._settings.queues else "all"
        log.info(
            "worker_started", worker=core.token, queues=served, slots=self._settings.concurrency
        )

    def _hear(self, heartbeat: Heartbeat, upkeep: Upkeep, hint: WorkHint | None) -> None:
        if hint is None:
            heartbeat.hints_missed()
            return upkeep.alarm.ring()
        if hint.lanes:
            self._claimer.hear(heartbeat.shard, hint.lanes)
        if hint.upkeep_in_ms is not None:
            upkeep.alarm.ring(hint.upkeep_in_ms / 1000)
        if hint.waking:
            self._archiver.waking.ring()
        for ref in hint.revoked:
            self._core.revoke(ref)
            self._claimer.prefetcher.revoke(ref)
        return None

    def _may_claim(self) -> bool:
        if self._memory.has_room():
            return self._may_work() and not self._core.trials.forbid_claims
        if not self._waiting_for_memory:
            self._waiting_for_memory = True
            self._core.loop.call_later(memory.CHECK_SECONDS, self._look_at_memory_again)
        return False

    def _look_at_memory_again(self) -> None:
        self._waiting_for_memory = False
        self._claimer.poke()

    def _start_loops(self, exits: AsyncExitStack) -> None:
        core = self._core
        loops: dict[str, Callable[[], Awaitable[None]]] = {
            "schedules": self._scheduler.run,
            "statistics": self._statistics.run,
            "memory": core.full_server.run,
            "lag": partial(report_blocked_loop, core),
            **self._archiver.loops(),
        }
        for number, heartbeat in enumerate(self._heartbeats):
            loops[f"heartbeat {number}"] = heartbeat.run
            loops[f"upkeep {number}"] = self._upkeeps[number].run
            loops[f"floods {number}"] = self._claimer.floods[number].run
        for name, loop in loops.items():
            running = keep_going(name, loop, partial(self._note_failure, name))
            exits.push_async_callback(stop, detached(running, f"queuety {name}"))

    def _note_failure(self, name: str, error: Exception) -> None:
        self._failures[name] = (self._core.loop.time(), repr(error))

    def _leases(self) -> list[Lease]:
        return [
            replace(each.lease, is_cut_off=each.shard.is_cut_off)
            for each in self._heartbeats
            if each.lease
        ]

    def health(self) -> WorkerHealth:
        """From the worker's own recent contact with Redis; this call does no I/O."""
        if not self._exits:
            return WorkerHealth(False, ["the worker is not running"], 0)
        now, longest_silence = self._core.loop.time(), 2 * self._settings.heartbeat + 1
        problems = [
            f"the {name} loop failed: {error}"
            for name, (failed_at, error) in self._failures.items()
            if now - failed_at < 5 * RESTART_SECONDS
        ]
        for heartbeat in self._heartbeats:
            silent = now - heartbeat.beat_at
            if silent > longest_silence or heartbeat.shard.is_failing:
                problems.append(
                    f"no heartbeat on shard {heartbeat.shard.number} for {silent:.0f} s"
                )
        if self._memory.is_full and not self._core.running and not self._memory.has_room():
            problems.append("memory is near its limit although nothing is running")
        if stuck := self._core.stuck():
            names = checks.listed(sorted({task.handler.name for task in stuck}))
            problems.append(f"{len(stuck)} stuck, running on past their timeouts: {names}")
        return WorkerHealth(not problems, problems, len(self._core.running))

    async def until_idle(self, *, ignore_older_than: float | None = None) -> None:
        """Return once nothing that this worker serves is due or running.

        Handlers that have run for `ignore_older_than` seconds do not count.
        """
        core = self._core
        while True:
            while self._is_busy(ignore_older_than):
                await asyncio.sleep(0.001)
            started = core.started
            surveys = await asyncio.gather(*(upkeep.once() for upkeep in self._upkeeps))
            fired = await self._scheduler.once() | await self._archiver.once()
            await asyncio.gather(*(heartbeat.beat() for heartbeat in self._heartbeats))
            while not self._claimer.is_quiet and not self._is_full():
                await asyncio.sleep(0.001)
            if any(survey.on_other_worker for survey in surveys):
                await asyncio.sleep(0.01)
            elif not (fired or core.started != started or any(s.found_work for s in surveys)):
                return

    def _is_full(self) -> bool:
        core = self._core
        return len(core.running) >= self._settings.concurrency or core.trials.forbid_claims

    def _is_busy(self, ignore_older_than: float | None) -> bool:
        ignored = 0
        if ignore_older_than is not None:
            lingering = (work for works in self._core.lingering.values() for work in works)
            ignored = sum(work.elapsed_us() > ignore_older_than * 1e6 for work in lingering)
        # Those that wait for a thread are as slow as the ones that have it.
        return len(self._core.running) > ignored + (ignored and self._core.threads.waiting)

    async def _drain(self) -> None:
        self._claimer.stopped = True
        self._claimer.prefetcher.put_back()
        self._core.threads.turn_away_waiters()
        for task in self._core.running:
            task.give_way()
        if runners := [task.runner for task in self._core.running - {*self._core.stuck()}]:
            log.info("worker_draining", running=len(runners), grace=self._settings.grace)
            await asyncio.wait(runners, timeout=self._settings.grace)

    async def _stop_work(self) -> None:
        """The heartbeats go on meanwhile, so that the lease is still there to give up."""
        core, self._claimer.stopped = self._core, True
        runners = [task.runner for task in core.running]
        self._findings = {task.ref: "hung" for task in core.overdue(0) if task.in_handler}
        core.abandon_all()
        if runners:
            await asyncio.wait(runners, timeout=_UNWIND_SECONDS)
        self._handed_back = len(runners)

    async def _hand_back(self) -> None:
        """Put what was stopped at the front of its queue, at no cost in attempts."""
        core, self._claimer.stopped = self._core, True
        core.abandon_all()
        core.threads.close()
        # If Redis is away, the leases run out and another worker recovers the tasks.
        with contextlib.suppress(TimeoutError, QueuetyError):
            with anyio.fail_after(_HAND_BACK_SECONDS):
                leaving = (_leave(heartbeat, self._findings) for heartbeat in self._heartbeats)
                await asyncio.gather(self._statistics.write(), *leaving)
        log.info("worker_stopped", worker=core.token, handed_back=self._handed_back)


async def _leave(heartbeat: Heartbeat, findings: dict[str, tasks.Finding]) -> None:
    if heartbeat.token:
        await tasks.give_up_lease(heartbeat.shard, heartbeat.token, findings or None)
        await evict(heartbeat.shard, heartbeat.token)
