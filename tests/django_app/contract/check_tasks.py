"""What Django's topic guide and reference say of tasks, results and backends."""

import asyncio
from datetime import datetime, timedelta
from importlib import import_module

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from project import FRAMEWORK

from queuety_async import JobCancelled
from queuety_async.integrations.django import app
from queuety_async.integrations.django.backend import QueuetyBackend
from queuety_async.integrations.django.framework import InvalidTask, TaskResultDoesNotExist, signals

tasks = import_module(FRAMEWORK)
ran = []


@tasks.task
def echo(*args, **kwargs):
    ran.append(args)
    return args, kwargs


@tasks.task(takes_context=True)
def fail(context, times):
    assert (context.task_result.status, context.task_result.args) == ("RUNNING", [times])
    if context.attempt <= times:
        raise ValueError(f"attempt {context.attempt}")
    return context.task_result.id


@tasks.task
async def sleep(seconds):
    await asyncio.sleep(seconds)
    return seconds


@tasks.task
def unstorable():
    return datetime.now()


@tasks.task
def look_at_itself():
    (job,) = app.sync.list_jobs(status="processing")
    result = look_at_itself.get_result(job.id)
    return result.status, bool(result.started_at), result.finished_at


def test_a_result_is_a_snapshot_until_it_is_refreshed(h):
    result = echo.enqueue((1, 2), {3: b"x"}, key="value")
    assert isinstance(result.id, str) and len(result.id) < 64
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    h.drain()
    with pytest.raises(ValueError, match="not finished"):
        result.return_value  # noqa: B018
    result.refresh()
    assert result.return_value == [[[1, 2], {"3": "x"}], {"key": "value"}]
    assert (result.status, result.is_finished, result.errors) == ("SUCCESSFUL", True, [])
    assert (result.attempts, len(result.worker_ids), result.backend) == (1, 1, "default")
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert tasks.default_task_backend.get_result(result.id) == echo.get_result(result.id) == result


def test_a_running_task_shows_as_running(h):
    result = look_at_itself.enqueue()
    h.drain(raise_errors=True)
    assert look_at_itself.get_result(result.id).return_value == ["RUNNING", True, None]


def test_an_unknown_result_or_another_tasks_is_refused(h):
    for unknown in ("nonsense", "00-" + "0" * 24, 7):
        with pytest.raises(TaskResultDoesNotExist):
            echo.get_result(unknown)
    with pytest.raises(import_module(f"{FRAMEWORK}.exceptions").TaskResultMismatch):
        fail.get_result(echo.enqueue().id)


def test_only_json_goes_in_or_out(h):
    with pytest.raises(TypeError):
        echo.enqueue(datetime.now())
    result = unstorable.enqueue()
    h.drain()
    assert unstorable.get_result(result.id).errors[0].exception_class is TypeError


def test_an_error_fails_the_task_unless_retries_are_asked_for(h):
    once, patient = fail.enqueue(1), fail.using(backend="patient").enqueue(2)
    h.drain()
    once.refresh()
    patient.refresh()
    assert (once.status, once.errors[0].exception_class) == ("FAILED", ValueError)
    assert "ValueError: attempt 1" in once.errors[0].traceback and once.finished_at
    with pytest.raises(ValueError, match="Task failed"):
        once.return_value  # noqa: B018
    assert (patient.status, len(patient.errors), patient.finished_at) == ("READY", 1, None)
    h.advance(200)
    patient.refresh()
    assert (patient.return_value, patient.attempts, len(patient.errors)) == (patient.id, 3, 2)
    assert patient.started_at < patient.last_attempted_at


def test_a_timeout_and_a_cancel_are_failures_too(h):
    late, cancelled = sleep.using(backend="hasty").enqueue(30), echo.enqueue()
    app.sync.cancel_job(cancelled.id)
    h.drain()
    for result, error in ((late, TimeoutError), (cancelled, JobCancelled)):
        result.refresh()
        assert (result.status, [e.exception_class for e in result.errors]) == ("FAILED", [error])


def test_higher_priorities_run_sooner(h):
    ran.clear()
    results = [echo.using(priority=number).enqueue(number) for number in (-5, 0, 5, 100)]
    h.drain()
    assert ran == [(100,), (5,), (0,), (-5,)]
    assert [echo.get_result(each.id).task.priority for each in results] == [-5, 0, 5, 100]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_task_runs_no_earlier_than_run_after(h, settings, use_tz):
    settings.USE_TZ = use_tz
    moment = timezone.now() + timedelta(hours=1)
    result = echo.using(run_after=moment, queue_name="mail").enqueue()
    h.advance(3500)
    waiting = echo.get_result(result.id)
    assert (waiting.status, waiting.task.run_after) == ("READY", moment)
    assert app.sync.queue_stats("mail").delayed == 1
    h.advance(200)
    assert echo.get_result(result.id).finished_at >= moment


def test_the_async_variants_and_async_tasks_work(h):
    result = asyncio.run(sleep.aenqueue(0.01))
    h.drain(raise_errors=True)
    asyncio.run(result.arefresh())
    assert result.return_value == asyncio.run(sleep.aget_result(result.id)).return_value == 0.01


@pytest.mark.parametrize(
    ("task", "argument", "ending"),
    [(echo, 0, "SUCCESSFUL"), (fail, 1, "FAILED"), (sleep, 0, "SUCCESSFUL"), (sleep, "", "FAILED")],
)
def test_the_signals_are_sent(h, task, argument, ending):
    heard = []

    def hear(sender, task_result, **_):
        heard.append((sender, task_result.id, task_result.status))

    for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
        signal.connect(hear)
    result = task.enqueue(argument)
    h.drain()
    assert heard == [(QueuetyBackend, result.id, each) for each in ("READY", "RUNNING", ending)]


def test_what_the_backend_cannot_do_is_refused_where_it_is_declared():
    backend = tasks.default_task_backend
    assert backend.supports_defer and backend.supports_async_task
    assert backend.supports_get_result and backend.supports_priority
    for wrong in ({"queue_name": "other"}, {"priority": 101}, {"run_after": datetime(2030, 1, 1)}):
        with pytest.raises(InvalidTask):
            echo.using(**wrong)
    with pytest.raises(InvalidTask, match="max_attempts of the task"):
        backend.task_class(func=echo.func, **vars_of(echo), max_attempts=0)
    with pytest.raises(ImproperlyConfigured, match="setting QUEUETY"):
        QueuetyBackend("other", {"OPTIONS": {"url": "redis://127.0.0.1"}})


def vars_of(task):
    return {
        name: getattr(task, name) for name in ("priority", "backend", "queue_name", "run_after")
    }
