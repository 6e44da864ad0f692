"""A backend for `django.tasks`. Each task is a job, under its module's path and its name."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from queuety_async.integrations.django import execution, results
from queuety_async.integrations.django.configuration import configured_app
from queuety_async.integrations.django.framework import (
    BaseTaskBackend,
    InvalidTask,
    TaskResultDoesNotExist,
    base,
    signals,
)
from queuety_async.integrations.django.results import Call, Task, TaskResult
from queuety_async.jobs.job import Job
from queuety_async.kernel.handlers.context import Context
from queuety_async.model.checks import Duration
from queuety_async.model.enums import JobStatus, Priority
from queuety_async.model.errors import DefinitionError
from queuety_async.model.policy import Backoff, to_policy

_OPTIONS = ("max_attempts", "backoff", "timeout")
_URGENT_FROM = 50
# By name. Nothing is ever imported by a name that was stored.
_declared: dict[str, tuple[Task, Job[..., Any]]] = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuetyTask(Task):
    max_attempts: int | None = None
    backoff: Backoff | None = None
    timeout: Duration | None = None


def _lane(priority: int) -> Priority:
    if priority > 0:
        return Priority.URGENT if priority >= _URGENT_FROM else Priority.HIGH
    return Priority.LOW if priority else Priority.NORMAL


def _declare(task: Task) -> Job[..., Any]:
    name = task.module_path

    def in_thread(ctx: Context, call: Call) -> Any:
        return execution.run(_declared[name][0], ctx, call)

    async def on_loop(ctx: Context, call: Call) -> Any:
        return await execution.run_async(_declared[name][0], ctx, call)

    if name not in _declared:
        handler = on_loop if inspect.iscoroutinefunction(task.func) else in_thread
        _declared[name] = task, configured_app().job(name=name, max_attempts=1)(handler)
    elif _declared[name][0].func is not task.func:
        _declared[name] = task, _declared[name][1]
    return _declared[name][1]


def declare_tasks_in(modules: Iterable[object]) -> None:
    """A task of another backend may be enqueued here, with `using(backend=)`."""
    for module in modules:
        for value in list(getattr(module, "__dict__", {}).values()):
            if issubclass(type(value), base.Task):
                _declare(value)


class QueuetyBackend(BaseTaskBackend):
    task_class = QueuetyTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for option in self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(
                f"the OPTIONS of TASKS[{alias!r}] take {', '.join(_OPTIONS)}, not {option!r}. "
                "The URL and the app's other options go in the setting QUEUETY."
            )

    def _options(self, task: Task) -> dict[str, Any]:
        own = {name: it for name in _OPTIONS if (it := getattr(task, name, None)) is not None}
        return {**self.options, **own, "queue": task.queue_name, "priority": _lane(task.priority)}

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        try:
            to_policy(self._options(task), f"the task {task.module_path!r}")
            _declare(task)
        except DefinitionError as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        self.validate_task(task)
        arguments = results.as_json(args), results.as_json(kwargs)
        call = Call(*arguments, self.alias, task.queue_name, int(task.priority), task.run_after)
        at = task.run_after
        if at and timezone.is_naive(at):
            at = timezone.make_aware(at)
        job = _declare(task).with_options(at=at, **self._options(task))
        job_id = job.sync.enqueue(call).id
        result = results.to_result(task, job_id, call, datetime.now(UTC), [], JobStatus.PENDING)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        info = configured_app().sync.job_status(str(result_id))
        if info is None or info.handler not in _declared:
            raise TaskResultDoesNotExist(result_id)
        return results.from_info(_declared[info.handler][0], info)
