"""What the command and the HTTP API both look up, by a name or an id that someone has typed."""

from collections.abc import Mapping
from typing import Any

import msgspec

from queuety_async.app import Queuety
from queuety_async.jobs.job import Job
from queuety_async.kernel.runs.run import Run
from queuety_async.kernel.runtime import Startable
from queuety_async.model import checks
from queuety_async.model.errors import NotFound, RunNotFound
from queuety_async.model.records import MachineStatus
from queuety_async.model.workflow_records import WorkflowState, WorkflowStatus


class WorkflowCount(msgspec.Struct):
    name: str
    status: WorkflowStatus
    count: int


def builders(app: Queuety, kind: str | None) -> dict[str, Startable]:
    return {n: b for n, b in app.registered.items() if kind in (None, b.build().kind)}


def builder(app: Queuety, name: str, kind: str | None = None) -> Startable:
    known, what = builders(app, kind), kind or "machine or workflow"
    if name not in known:
        advice = checks.near_match(name[:200], known) or " Add it with app.register(builder)."
        raise NotFound(f"no {what} is registered as {checks.shown(name)}.{advice}")
    return known[name]


def job(app: Queuety, name: str, options: Mapping[str, Any]) -> Job[..., Any]:
    """With those of the options that are not None."""
    found = app.job_named(name)
    if found is None:
        raise NotFound(f"the app declares no job {checks.shown(name)}.")
    return found.with_options(**{key: value for key, value in options.items() if value is not None})


async def status_of_kind(app: Queuety, run: Run) -> MachineStatus | WorkflowState:
    """The record that only the run's own kind has."""
    found = await (app.machine_status if run.kind == "machine" else app.workflow_status)(run.id)
    if found is None:
        raise RunNotFound(run.id, f"no {run.kind} has the id {run.id[:100]!r} in this namespace.")
    return found


async def workflow_counts(app: Queuety) -> list[WorkflowCount]:
    by_name = await app.workflow_counts()
    return [WorkflowCount(name, *each) for name in by_name for each in by_name[name].items()]
