"""One claimed stream entry, from its claim until the worker lets go of it."""

import asyncio
import math
from typing import Literal

import msgspec

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.failures import WorkerCrashed
from queuety_async.kernel.handlers.handler import shown_labels
from queuety_async.model import limits
from queuety_async.model.logs import log
from queuety_async.store.operations import budgets, tasks
from queuety_async.store.operations.messages import LeaseLost, TaggedReply
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT, Lane, RunTask
from queuety_async.worker.core import WorkerCore

_PAUSE_AFTER_FAULT = 5
_SUSPECTED = ("suspect", "accused")


class Task:
    """The base of each kind of task, which gives it `perform`.

    A task that resumes has a `resumption` (`tasks.lua`), which says how many workers were
    `lost` while they held it, and has any `finding` from a worker that hung.
    """

    resumption = ""
    lost = 0
    finding = ""
    on_trial = False
    abandoned = in_handler = False
    run_task: RunTask | None = None
    action_input: msgspec.Raw
    runner: asyncio.Task[None]

    def __init__(
        self, core: WorkerCore, shard: Shard, lane: Lane, entry: str, ref: str, budgeted: bool
    ) -> None:
        self.core = core
        self.shard = shard
        self.token = core.token
        self.lane = lane
        self.entry = entry
        self.ref = ref
        self.budgeted = budgeted

    def resume(self, resumption: str) -> None:
        lost, _, _, *finding = resumption.split(",")
        self.resumption, self.lost, self.finding = resumption, int(lost), "".join(finding)

    @property
    def may_have_begun(self) -> bool:
        return bool(self.lost or self.finding)

    def seconds_overdue(self) -> float:
        """Since its running handler's timeout; negative before that, and -inf if none runs."""
        return -math.inf

    @property
    def own_lane(self) -> Lane:
        """The one that it was first in, which is never the front one."""
        return self.lane.at(int(self.resumption.split(",")[1])) if self.resumption else self.lane

    @property
    def first_entry(self) -> str:
        return self.resumption.split(",")[2] if self.resumption else self.entry

    @property
    def to_resume(self) -> str:
        return self.resumption or f"0,{self.lane.priority},{self.entry}"

    def condemnation(self) -> WorkerCrashed | None:
        if self.lost < limits.CRASHES:
            return None
        return WorkerCrashed(
            f"its worker died {self.lost} times while running it. Look for a crash, an exit, a "
            "blocked event loop or too much memory in the handler."
        )

    async def perform(self) -> None:
        raise NotImplementedError

    async def on_generator_exit(self, error: GeneratorExit) -> None:
        raise RuntimeError("the task was closed") from error

    async def run(self) -> None:
        try:
            try:
                if self.resumption and self._is_suspect():
                    await self._perform_on_trial()
                else:
                    await self.perform()
            except GeneratorExit as error:
                # From a task that the handler awaited, it closes each coroutine but the outermost.
                if failures.is_being_collected() or asyncio.current_task() is not self.runner:
                    raise
                await self.on_generator_exit(error)
        except (Exception, asyncio.CancelledError) as error:
            if self.abandoned:
                raise
            # The entry stays ours for as long as our lease lives, so it must be handed on.
            log.error("task_failed_unexpectedly", task=self.ref, exc_info=error)
            await asyncio.sleep(_PAUSE_AFTER_FAULT)
            await self.let_go("move", self.own_lane)
        finally:
            self.leave()

    def leave(self) -> None:
        self.core.running.discard(self)
        self.core.slot_freed()

    def _is_suspect(self) -> bool:
        suspected = self.lost >= limits.CRASHES_UNTIL_SUSPECT or self.finding in _SUSPECTED
        return suspected and self.lost < limits.CRASHES

    async def _perform_on_trial(self) -> None:
        could_convict = self.finding == "accused" or self.lost == limits.CRASHES - 1
        async with self.core.trials.turn(alone=could_convict):
            if await tasks.try_suspect(self.shard, self.token, self.lane, self.entry):
                self.on_trial = True
                await self.perform()
            else:
                self.core.lose_lease(self.token)

    def abandon(self) -> None:
        """Stop, and write nothing: the lease is lost, or is about to be given up."""
        if not self.abandoned:
            self.abandoned = True
            self.runner.cancel()
            # A task that is cancelled before its first step never reaches its `finally`.
            self.runner.add_done_callback(lambda _: self.leave())

    def give_way(self) -> None:
        """The worker is stopping. If this is only waiting for a thread, hand it back now."""

    def notice(self, reply: TaggedReply) -> None:
        if type(reply) is LeaseLost:
            log.warning("late_result_refused", task=self.ref)
            self.core.lose_lease(self.token)

    async def let_go(
        self,
        how: Literal["drop", "move"],
        destination: str | None = None,
        delay_ms: int | None = None,
    ) -> None:
        place = (self.lane, self.entry, self.ref)
        if not await tasks.release(
            self.shard, self.token, *place, how, destination, self.to_resume, delay_ms
        ):
            self.core.lose_lease(self.token)

    def hand_back(self, lane: Lane | None = None) -> None:
        """For one that was claimed with no slot for it. It keeps its place at the front."""
        place, lane = (self.lane, self.entry, self.ref), lane or self.lane.at(FRONT)
        tasks.release(self.shard, self.token, *place, "move", lane, self.to_resume).cancel()

    def put_back(self) -> None:
        """Likewise, but it does not go before higher priorities."""
        self.hand_back(self.lane.beside)

    async def leave_wait_queues(self) -> None:
        """A task that resumed may be a waiter or have a reservation, and will not use it."""
        if self.resumption:
            await budgets.forget(self.core.store.shards[0], self.token, self.ref)

    async def drop(self) -> None:
        await self.leave_wait_queues()
        await self.let_go("drop")

    async def leave_for_another_worker(self, needed: list[str]) -> None:
        """Move it to a lane that only workers with this code read. It spends no attempt."""
        if tuple(needed) not in self.core.reported_missing:
            self.core.reported_missing.add(tuple(needed))
            missing = shown_labels(self.core.runtime.registry.lacks(needed))
            log.warning("handler_missing", handlers=missing, queue=self.lane.queue, task=self.ref)
        await self.leave_wait_queues()
        await self.let_go("move", self.own_lane.needing(needed))
