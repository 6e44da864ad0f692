"""A task as a job: what is stored of it, and the `TaskResult` that this makes."""

import dataclasses
import json
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from django.conf import settings
from django.utils import timezone

from queuety_async.integrations.django.framework import base, normalize_json
from queuety_async.model.enums import JobStatus
from queuety_async.model.job_records import JobInfo

# Only their stubs are generic.
if TYPE_CHECKING:
    Task: TypeAlias = base.Task[Any, Any]
    TaskResult: TypeAlias = base.TaskResult[Any, Any]
else:
    Task, TaskResult = base.Task, base.TaskResult

_Status = base.TaskResultStatus
_STATUSES = {
    JobStatus.PENDING: _Status.READY,
    JobStatus.PROCESSING: _Status.RUNNING,
    JobStatus.COMPLETED: _Status.SUCCESSFUL,
    JobStatus.BURIED: _Status.FAILED,
    JobStatus.CANCELLED: _Status.FAILED,
}


class Call(msgspec.Struct):
    """The job's one argument."""

    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue_name: str
    priority: int
    run_after: datetime | None


class Attempt(msgspec.Struct):
    """The job's progress is a list of these. `error` is a class's path and a traceback."""

    worker_id: str
    at: datetime
    error: tuple[str, str] | None = None


def as_json(value: Any) -> Any:
    """As Django has it: `TypeError` for what JSON cannot hold, and keys become text."""
    return json.loads(json.dumps(normalize_json(value)))


def attempts_of(info: JobInfo) -> list[Attempt]:
    return msgspec.convert(info.progress or [], list[Attempt])


def _shown(moment: datetime) -> datetime:
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def to_result(
    task: Task,
    job_id: str,
    call: Call,
    enqueued_at: datetime,
    attempts: list[Attempt],
    status: JobStatus,
    ended_at: datetime | None = None,
    value: Any = None,
) -> TaskResult:
    # The times come from the clocks of Redis and of the workers.
    times = [enqueued_at, *(max(each.at, enqueued_at) for each in attempts)]
    errors = (each.error for each in attempts if each.error)
    result: TaskResult = base.TaskResult(
        task=task,
        id=job_id,
        status=_STATUSES[status],
        enqueued_at=_shown(enqueued_at),
        started_at=_shown(times[1]) if attempts else None,
        last_attempted_at=_shown(times[-1]) if attempts else None,
        finished_at=_shown(max(ended_at, times[-1])) if ended_at else None,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        errors=[base.TaskError(exception_class_path=path, traceback=text) for path, text in errors],
        worker_ids=[each.worker_id for each in attempts],
    )
    object.__setattr__(result, "_return_value", value)
    return result


def as_enqueued(task: Task, call: Call) -> Task:
    fields = ("backend", "queue_name", "priority", "run_after")
    changes = {name: it for name in fields if (it := getattr(call, name)) != getattr(task, name)}
    return dataclasses.replace(task, **changes) if changes else task


def from_info(task: Task, info: JobInfo) -> TaskResult:
    call, attempts = msgspec.convert(info.arguments["call"], Call), attempts_of(info)
    ended_at = None if info.status in ("pending", "processing") else info.updated_at
    stored = (info.created_at, attempts, info.status, ended_at, info.result)
    result = to_result(as_enqueued(task, call), info.id, call, *stored)
    has_failed = attempts and attempts[-1].error
    if info.status == "cancelled" or (info.status == "buried" and not has_failed):
        result.errors.append(_error_from_outside(info))
    return result


def _error_from_outside(info: JobInfo) -> base.TaskError:
    """The task's own code did not see it: a timeout, a crash or a cancel."""
    if info.status == "cancelled" or not info.error:
        path, text = "queuety_async.JobCancelled", "JobCancelled: the job was cancelled"
    else:
        is_late = info.error["class"] == "TimeoutError"
        path = "builtins.TimeoutError" if is_late else "queuety_async.JobFailed"
        text = info.error["trace"]
    return base.TaskError(exception_class_path=path, traceback=text)
