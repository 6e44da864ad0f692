"""One attempt of a job, action or step: take its budgets, call its handler, and commit."""

import asyncio
import contextvars
from collections.abc import Mapping
from functools import partial
from threading import get_native_id
from time import perf_counter_ns
from typing import Any, Literal

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.handlers.handler import Runnable
from queuety_async.kernel.handlers.invoking import through_middleware
from queuety_async.kernel.handlers.outputs import Outputs
from queuety_async.kernel.handlers.threaded import in_thread
from queuety_async.kernel.runs.verdicts import LacksCode
from queuety_async.model.errors import AttemptStopped, ConfigurationError, StoreError
from queuety_async.model.logs import log
from queuety_async.model.policy import DEFAULT_ATTEMPTS, DEFAULT_TIMEOUT_MS, Need, Policy
from queuety_async.store.operations import budgets
from queuety_async.store.operations.messages import Committed, Effect, TaggedReply
from queuety_async.store.task_names import FRONT
from queuety_async.worker.tasks import admission, failure_policy
from queuety_async.worker.tasks.task import Task
from queuety_async.worker.threads import ThreadCall

_SLOW_US = 250_000
_CANCEL_AGAIN_SECONDS = 5


class Work(Task):
    """A kind of work loads its handler, policy and counts, and then calls `attempt`.

    `number` is this attempt's, and `failures` counts the earlier ones that failed.
    """

    handler: Runnable
    policy: Policy
    number, failures, default_attempts = 1, 0, DEFAULT_ATTEMPTS
    outputs: Outputs | None = None
    duration_us = 0
    # What a cost function may take by name, and what group templates are filled from.
    cost_values: Mapping[str, Any] = {}
    group_values: Mapping[str, Any] = {}
    needs: tuple[Need, ...] = ()
    cost_by_group = False
    # Whether `may_start` has a say, and whether nothing may follow while its thread runs on.
    asks_to_start = is_exclusive = False
    _began_ns = _mark = 0
    _stopped: Literal["timeout", "revoked", "handed back"] | None = None
    _was_revoked_earlier = False
    _timer: asyncio.TimerHandle | None = None
    _thread: ThreadCall | None = None

    def make_arguments(self) -> dict[str, Any]:
        """The handler's arguments but `ctx`. An error here fails the work without retries."""
        raise NotImplementedError

    def make_context(self) -> Context:
        raise NotImplementedError

    async def succeed(self, result: Any) -> None:
        """Commit. Raises `InvalidValue` or `Permanent` if the result cannot be committed."""
        raise NotImplementedError

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        """With no error, no attempt is spent. With no delay, there is no retry."""
        raise NotImplementedError

    async def may_start(self) -> bool:
        """Asked last of all. If not, it has let go of the task."""
        raise NotImplementedError

    @property
    def enqueued_ms(self) -> int:
        raise NotImplementedError

    async def is_wanted(self) -> bool:
        raise NotImplementedError

    def once_field(self, key: str) -> str:
        """The field of the side hash in which `ctx.once` keeps this key's result."""
        return f"once:{key}"

    @property
    def is_last_attempt(self) -> bool:
        return self.failures + 1 >= (self.policy.max_attempts or self.default_attempts)

    def elapsed_us(self) -> int:
        """The wait for a thread does not count."""
        if not (self.in_handler and self._began_ns):
            return self.duration_us
        return (perf_counter_ns() - self._began_ns) // 1000

    def seconds_overdue(self) -> float:
        if self._began_ns and (self.in_handler or (self._thread and not self._thread.is_done)):
            return (perf_counter_ns() - self._began_ns) / 1e9 - self.timeout
        return super().seconds_overdue()

    def cost(self) -> Any:
        function = self.handler.cost_function if callable(self.policy.cost) else None
        return function(self.cost_values, self.group_values) if function else self.policy.cost

    def parked(self) -> None:
        """Called once it is in a wait queue."""

    async def attempt(self) -> None:
        if self.finding == "hung":
            await self.leave_wait_queues()
            self._stopped = "timeout"
            return await self._handle_failure(self._explained(None))
        full_server = self.core.full_server
        if full_server.held and self.handler in full_server.held:
            await self.leave_wait_queues()
            return await self.let_go("move", self.own_lane, full_server.delay_ms())
        try:
            if self.lost and (crashed := self.condemnation()):
                raise crashed
            arguments = self.make_arguments()
            if self.policy.groups or self.budgeted:
                self.needs = admission.needs_of(
                    self, self.policy, self.group_values, cost := self.cost()
                )
                self.cost_by_group = (
                    isinstance(cost, Mapping) and len(self.needs) > 1 + self.budgeted
                )
        except LacksCode as lacking:
            return await self.leave_for_another_worker(lacking.labels)
        except BaseException as error:
            if failures.is_from_outside(error):
                raise
            await self.leave_wait_queues()
            return await self.report_failure(error)
        # The thread comes first, so that no budget is spent on waiting for one.
        needs_thread, admitted = not self.handler.is_async, False
        punctual = needs_thread and bool(self.needs or self.asks_to_start)
        threads = self.core.threads
        must_wait = needs_thread and not threads.take_turn(punctual)
        if must_wait and not await threads.wait_for_turn(punctual):
            return await self.let_go("move", self.lane.at(FRONT))
        try:
            if self.needs:
                try:
                    if not await admission.admit(self, self.needs, self.handler.title):
                        return self.parked()
                except failures.NeverFits as error:
                    return await self.report_failure(error)
                admitted = True
            elif self.resumption:
                await self.leave_wait_queues()
            if not self.asks_to_start or await self.may_start():
                await self._call_and_commit(arguments)
        finally:
            try:
                if self._thread and not self._thread.is_done:
                    # A thread cannot be cancelled, so it keeps its slot and budgets to its end.
                    await self._thread.ended(self.core.loop)
            finally:
                if needs_thread:
                    threads.end_turn(punctual)
            if admitted:
                admission.release(
                    self, self.needs, self.outputs.corrections if self.outputs else {}
                )
        return None

    async def _call_and_commit(self, arguments: dict[str, Any]) -> None:
        core, handler = self.core, self.handler
        error: BaseException | None = None
        result = None
        self.in_handler, self._began_ns = True, perf_counter_ns()
        core.watch(self)
        if core.marks and handler.is_async:
            self._mark = core.marks.add(self.ref, self.timeout, self.on_trial)
        try:
            hooks = core.runtime.middleware or (not handler.is_async and core.runtime.thread_hooks)
            if handler.takes_ctx or hooks:
                result = await self._call_with_context(arguments)
            elif handler.is_async:
                result = await handler.function()(**arguments)
            else:
                result = await self._call(arguments)
        except GeneratorExit:
            raise  # See `Task.run`.
        except BaseException as raised:
            if type(raised) is KeyboardInterrupt and failures.is_from_outside(raised):
                raise
            error = raised
        await self._conclude(result, error)

    async def on_generator_exit(self, error: GeneratorExit) -> None:
        if not self.in_handler:
            return await super().on_generator_exit(error)
        return await self._conclude(None, error)

    async def _conclude(self, result: Any, error: BaseException | None) -> None:
        core, handler = self.core, self.handler
        self.duration_us = self._began_ns and (perf_counter_ns() - self._began_ns) // 1000
        self.in_handler = False
        if self._mark and core.marks:
            core.marks.remove(self._mark)
        # Before the commit is queued, so that the next claim goes in the same round trip.
        core.slot_freed()
        if self._timer or self.outputs or self.duration_us > _SLOW_US:
            self._tidy_up()
        if self.abandoned:
            return None
        if self.runner.cancelling():
            await self._absorb_cancellation()
        if self._was_revoked_earlier and await self.is_wanted():
            # The ref is in use again: its run was deleted, and then imported.
            self.core.revoked.pop(self.revoked_as, None)
            self._stopped = "handed back"
        if self._stopped == "revoked":
            return await self.drop()
        if self._stopped == "handed back":
            return await self.let_go("move", self.lane.at(FRONT))
        if error is not None or self._stopped:
            return await self._handle_failure(self._explained(error))
        try:
            await self.succeed(result)
        except (StoreError, ConfigurationError):
            raise
        except BaseException as unfit:
            if failures.is_from_outside(unfit):
                raise
            # Encoding runs the user's code too, and would raise the same on each new attempt.
            core.tally.add_failure(handler.name, self.duration_us)
            await self.report_failure(unfit)
        else:
            core.tally.durations_us[handler.name].append(self.duration_us)

    async def _handle_failure(self, error: BaseException) -> None:
        retry = None if self.is_last_attempt else self.failures + 1
        decided = failure_policy.decide(error, self.handler, self.policy, self.group_values, retry)
        if self.outputs and self.outputs.unsaved:
            decided = failure_policy.Failed(error)
        if isinstance(decided, failure_policy.Pause):
            for budget, delay_ms in decided.holds:
                await budgets.hold(self.core.store.shards[0], budget, delay_ms)
            return await self.fail(None, decided.delay_ms)
        self.core.tally.add_failure(self.handler.name, self.duration_us)
        return await self.report_failure(*decided)

    async def report_failure(self, error: BaseException, delay_ms: int | None = None) -> None:
        """With no delay, it is the last."""
        self.core.on_failure(error)
        described = failures.describe(error)
        about = {
            "id": self.run_task.run_id if self.run_task else self.ref,
            "handler": self.handler.name if hasattr(self, "handler") else "(built in)",
            "attempt": self.number,
            "error": f"{described['class']}: {described['message']}",
        }
        if delay_ms is None:
            log.error("attempts_exhausted", **about, trace=described["trace"])
        else:
            log.warning("attempt_failed", **about, retry_in_ms=delay_ms)
        await self.fail(described, delay_ms)

    def _tidy_up(self) -> None:
        if self.outputs:
            self.outputs.is_closed = True
        if self.duration_us > _SLOW_US:
            self.core.slow_handlers.append(self.handler.name)
        if self._timer:
            self._timer.cancel()
            twins = self.core.lingering.get(self.revoked_as, set())
            twins.discard(self)
            if not twins:
                self.core.lingering.pop(self.revoked_as, None)

    async def _absorb_cancellation(self) -> None:
        """One that was meant for the handler, ours or its own, must not hit the commit."""
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            if self.abandoned:
                raise
        while self.runner.uncancel():
            pass

    async def _call_with_context(self, arguments: dict[str, Any]) -> Any:
        self.outputs = Outputs()
        ctx = self.make_context()
        if self.handler.takes_ctx:
            arguments = arguments | {"ctx": ctx}
        return await through_middleware(self.core.runtime, ctx, partial(self._call, arguments, ctx))

    async def _call(self, arguments: dict[str, Any], ctx: Context | None = None) -> Any:
        if self.handler.is_async:
            return await self.handler.function()(**arguments)
        run = partial(contextvars.copy_context().run, self._in_thread, arguments, ctx)
        self._began_ns = 0
        self._thread = thread = self.core.threads.submit(run)
        while not thread.is_done:
            try:
                await thread.ended(self.core.loop)
            except asyncio.CancelledError:
                thread.withdraw()
                if self.abandoned or not (self.is_exclusive and self._stopped):
                    raise
        if thread.error is not None:
            raise thread.error
        # A sync decorator around an async function returns its coroutine.
        result = thread.result
        return await result if hasattr(type(result), "__await__") else result

    def _in_thread(self, arguments: dict[str, Any], ctx: Context | None) -> Any:
        if self.revoked_as in self.core.revoked:
            self._stopped, self._was_revoked_earlier = "revoked", True
            raise AttemptStopped(f"{self.handler.title} was cancelled before it had a thread.")
        self._began_ns, marks = perf_counter_ns(), self.core.marks
        place = marks.add(self.ref, self.timeout, self.on_trial, get_native_id()) if marks else 0
        try:
            return in_thread(self.core.runtime, ctx, lambda: self.handler.function()(**arguments))
        finally:
            if marks:
                marks.remove(place)

    @property
    def timeout(self) -> float:
        return (self.policy.timeout_ms or DEFAULT_TIMEOUT_MS) / 1000

    @property
    def revoked_as(self) -> str:
        """The ref in the hint that cancels this work."""
        return self.ref

    def linger(self) -> None:
        """The handler is taking a while, so it gets a timeout and can be found by its ref."""
        if not self._timer:
            self.core.lingering.setdefault(self.revoked_as, set()).add(self)
            left = self.timeout - self.elapsed_us() / 1e6
            self._timer = self.core.loop.call_later(left, self.stop, "timeout")
            if self.revoked_as in self.core.revoked:
                self._was_revoked_earlier = True
                self.stop("revoked")

    def stop(self, reason: Literal["timeout", "revoked"]) -> None:
        """Cancel the handler, and again now and then if it goes on."""
        if self.in_handler and not self.abandoned:
            self._stopped = "revoked" if "revoked" in (reason, self._stopped) else reason
            if self._timer:
                self._timer.cancel()
            self._timer = self.core.loop.call_later(_CANCEL_AGAIN_SECONDS, self.stop, reason)
            self.runner.cancel()

    def give_way(self) -> None:
        if self._thread and self._thread.withdraw():
            self._stopped = "handed back"
            self.runner.cancel()

    def check_written(self, reply: TaggedReply) -> None:
        """For `ctx`'s writes: a handler that is fenced off must not go on as if it were not."""
        if type(reply) is not Committed:
            self.notice(reply)
            self._stopped = "revoked"
            raise AttemptStopped(f"{self.handler.title} was interrupted, or lost its lease.")

    def effects(self) -> list[Effect] | None:
        """What `ctx` collected, once the definitions that it starts are in Redis."""
        if not self.outputs or not self.outputs.effects:
            return None
        self.core.full_server.made_work(self.handler)
        for definition in self.outputs.definitions.values():
            self.core.runtime.ensure_definition(self.shard, definition)
        return self.outputs.effects

    def _explained(self, error: BaseException | None) -> BaseException:
        if error is None or self._stopped == "timeout":
            late = TimeoutError(f"the attempt took longer than its timeout of {self.timeout:g} s")
            late.__cause__ = error
            if self.finding == "hung":
                late.args = (f"{late}. It could not be stopped, so its worker was",)
            return late
        if (
            type(error) is TypeError
            and self.outputs
            and self.outputs.effects
            and "await" in str(error)
        ):
            error.args = (
                f"{error}. If that was ctx.send, ctx.start or ctx.enqueue, omit `await`.",
            )
        return error
