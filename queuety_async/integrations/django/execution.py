"""Run a task as a job's handler, with the history and the signals that Django promises."""

import os
import socket
import traceback
from datetime import UTC, datetime
from typing import Any, Self

from queuety_async.integrations.django import results
from queuety_async.integrations.django.configuration import configured_app
from queuety_async.integrations.django.framework import base, signals
from queuety_async.integrations.django.results import Attempt, Call, Task, TaskResult
from queuety_async.kernel.handlers.context import Context
from queuety_async.model import codec
from queuety_async.model.enums import JobStatus
from queuety_async.model.errors import Permanent, RetryAfter

_LONGEST_TRACEBACK = 16_000


class _Execution:
    def __init__(self, task: Task, ctx: Context, call: Call, attempts: list[Attempt]) -> None:
        self._task, self._ctx, self._call, self._attempts = task, ctx, call, attempts
        self.sender = type(task.get_backend())
        self.started = self._result(JobStatus.PROCESSING)

    @classmethod
    async def begin(cls, task: Task, ctx: Context, call: Call) -> Self:
        attempts = []
        if ctx.attempt > 1:
            attempts = results.attempts_of(await configured_app().get_job(ctx.run_id).info())
        attempts.append(Attempt(f"{socket.gethostname()}:{os.getpid()}", datetime.now(UTC)))
        await ctx.progress(attempts)
        return cls(results.as_enqueued(task, call), ctx, call, attempts)

    def _result(self, status: JobStatus, *ending: Any) -> TaskResult:
        job = (self._ctx.run_id, self._call, self._ctx.enqueued_at)
        return results.to_result(self._task, *job, self._attempts, status, *ending)

    def call(self) -> Any:
        args = self.started.args
        if self._task.takes_context:
            args = [base.TaskContext(task_result=self.started), *args]
        return self._task.func(*args, **self.started.kwargs)

    def succeeded(self, returned: Any) -> TaskResult:
        return self._result(JobStatus.COMPLETED, datetime.now(UTC), results.as_json(returned))

    async def failed(self, error: Exception) -> TaskResult | None:
        """None if there will be another attempt."""
        if isinstance(error, RetryAfter):
            return None
        text = "".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:]
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        self._attempts[-1].error = path, codec.printable(text, _LONGEST_TRACEBACK)
        await self._ctx.progress(self._attempts)
        is_final = self._ctx.is_last_attempt or isinstance(error, Permanent)
        return self._result(JobStatus.BURIED, datetime.now(UTC)) if is_final else None


def run(task: Task, ctx: Context, call: Call) -> Any:
    execution = ctx.blocking(_Execution.begin(task, ctx, call))
    try:
        signals.task_started.send(execution.sender, task_result=execution.started)
        done = execution.succeeded(execution.call())
    except Exception as error:
        if failed := ctx.blocking(execution.failed(error)):
            signals.task_finished.send_robust(execution.sender, task_result=failed)
        raise
    signals.task_finished.send_robust(execution.sender, task_result=done)
    return done.return_value


async def run_async(task: Task, ctx: Context, call: Call) -> Any:
    execution = await _Execution.begin(task, ctx, call)
    try:
        await signals.task_started.asend(execution.sender, task_result=execution.started)
        done = execution.succeeded(await execution.call())
    except Exception as error:
        if failed := await execution.failed(error):
            await signals.task_finished.asend_robust(execution.sender, task_result=failed)
        raise
    await signals.task_finished.asend_robust(execution.sender, task_result=done)
    return done.return_value
