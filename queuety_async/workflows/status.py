"""Present a run in terms of the workflow's steps."""

from typing import Any, NamedTuple

from msgspec.structs import asdict

from queuety_async.kernel.runs import artifacts, statuses
from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec
from queuety_async.model.enums import ENDED, StateMachineStatus
from queuety_async.model.errors import Permanent
from queuety_async.model.places import place_of, step_at, steps_of
from queuety_async.model.steps import Step
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import WorkflowRow, WorkflowState, WorkflowStatus
from queuety_async.store.operations.views import RunView
from queuety_async.workflows import fan_out, mail
from queuety_async.workflows.stage import state_bytes


def status_at(definition: Definition, state: str, status: StateMachineStatus) -> WorkflowStatus:
    step, starting = step_at(definition, state), place_of(state).role == "start"
    kind = step.type if step and starting else None
    if status is StateMachineStatus.WAITING_EVENT:
        return WorkflowStatus.WAITING_FOR_SIGNAL if kind == "signal" else WorkflowStatus.RUNNING
    if status is StateMachineStatus.RUNNING and kind == "wait_for_workflows":
        return WorkflowStatus.WAITING_FOR_WORKFLOWS
    return WorkflowStatus(status.value)


def to_row(view: RunView, definition: Definition) -> WorkflowRow:
    row, step = asdict(statuses.to_row(view, definition)), step_at(definition, view.state_name)
    del row["current_state"], row["active_states"]
    row["status"] = status_at(definition, view.state_name, row["status"])
    total = len(steps_of(definition))
    return WorkflowRow(
        **row,
        current_step=total if view.status == "completed" else place_of(view.state_name).step,
        current_step_name=step.name if step else None,
        total_steps=total,
    )


def _ending(view: RunView, data: dict[str, Any]) -> WorkflowStatus | None:
    role = place_of(view.state_name).role
    if role in ENDED or view.status == "cancelled":
        return None
    if view.cancelling or role in ("cancel", "reopen"):
        return WorkflowStatus.CANCELLED
    if role in ("deadline", "error"):
        return WorkflowStatus.FAILED
    return WorkflowStatus(data["_ending"]["status"]) if "_ending" in data else None


def _budget(definition: Definition, data: dict[str, Any]) -> dict[str, int] | None:
    if not definition.guardrails:
        return None
    spent = dict.fromkeys(("transitions", "cost_units", "started_workflows"), 0)
    size = {"public_state_bytes": state_bytes(codec.public(data))}
    return definition.guardrails | spent | dict(data.get("_spent", {})) | size


class Progress(NamedTuple):
    """Of a wait for signals or for other runs."""

    awaited: list[str]
    matched: list[str]
    failed: list[str]

    @property
    def remaining(self) -> list[str]:
        over = {*self.matched, *self.failed}
        return [each for each in self.awaited if each not in over]


def keys_of_wait(step: Step) -> list[str]:
    """What `progress` needs of the state."""
    if step.type == "signal":
        return [step.correlation_key] if step.correlation_key else []
    return ["_fan", "_groups" if step.group_key else step.key or "_child"]


async def progress(runtime: Runtime, view: RunView, step: Step, data: dict[str, Any]) -> Progress:
    if step.type == "signal":
        found = await mail.find(runtime.shard_of_run(view.id), view.id, step, data, view.visit)
        return Progress(list(step.awaited), list(found.by_name), [])
    try:
        awaited = fan_out.subjects(step, data)
    except Permanent:
        awaited = []  # The step is about to fail, and will say why.
    ended = await fan_out.outcomes(runtime, view.id, data["_fan"]) if "_fan" in data else {}
    matched = [awaited[index] for index, each in ended.items() if each.succeeded]
    failed = [awaited[index] for index, each in ended.items() if not each.succeeded]
    return Progress(awaited, matched, failed)


async def _wait(
    runtime: Runtime, view: RunView, step: Step, data: dict[str, Any]
) -> dict[str, Any]:
    found = await progress(runtime, view, step, data)
    return {
        "wait_type": "signal" if step.type == "signal" else "workflow",
        "wait_mode": step.mode,
        "waiting_for": found.awaited,
        "wait_details": {
            "matched": found.matched,
            "remaining": found.remaining,
            "failed": found.failed,
            "quorum": step.quorum,
            "result_key": step.result_key,
            "correlation_key": step.correlation_key,
            "correlation_value": data.get(step.correlation_key or ""),
        },
    }


def error_message(view: RunView, data: dict[str, Any]) -> str | None:
    """While a run compensates, this is what made it fail."""
    cause = data.get("_ending", {}).get("error") or {}
    return statuses.error_message(view) or cause.get("message")


async def data_of(runtime: Runtime, view: RunView) -> dict[str, Any]:
    text = await Pages(runtime.shard_of_run(view.id), view.id).whole_text(view.data)
    return dict(codec.decode(text))


async def to_state(runtime: Runtime, view: RunView) -> WorkflowState:
    definition = await statuses.definition_of(runtime, view, "workflow")
    row, steps, data = to_row(view, definition), steps_of(definition), await data_of(runtime, view)
    index = row.current_step
    if index is None:
        index = data.get("_ending", {}).get("step", len(steps))
    waiting = row.status in (
        WorkflowStatus.WAITING_FOR_SIGNAL,
        WorkflowStatus.WAITING_FOR_WORKFLOWS,
    )
    stored = await artifacts.read(runtime, view.id, None, False) if view.has_artifacts else []
    return WorkflowState(
        workflow_id=view.id,
        name=row.name,
        status=row.status,
        current_step=index,
        current_step_name=steps[index].name if index < len(steps) else None,
        total_steps=len(steps),
        state=codec.public(data),
        parent_workflow_id=view.parent or None,
        parent_step_index=data.get("_parent_step"),
        definition_version=row.definition_version,
        definition_hash=row.definition_hash,
        idempotency_key=row.idempotency_key,
        error_message=error_message(view, data),
        ending=_ending(view, data),
        budget=_budget(definition, data),
        artifact_count=len(stored),
        artifact_keys=[artifact.key for artifact in stored],
        visit=view.visit,
        cursor=str(view.events),
        **(await _wait(runtime, view, steps[index], data) if waiting else {}),
    )
