"""Put a run's timeline events in terms of the workflow's steps. This is pure."""

from typing import Any

from msgspec.structs import asdict

from queuety_async.model.places import place_of, step_at
from queuety_async.model.records import TimelineEvent
from queuety_async.model.steps import Step
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import WorkflowEvent

_ATTEMPT = ("started", "completed", "failed", "interrupted")
_RENAMED = {
    "event_received": "signal_received",
    "event_rejected": "signal_rejected",
    "machine_migrated": "workflow_rewound",
}
_SUBJECTS = {"undo": "compensation", "on_cancel": "hook", "on_deadline": "hook"}
_RUN = ("started", "waiting", "resumed", "paused", "retried", "rewound", "cancelling")

EVENT_TYPES = frozenset(
    (
        *(f"{who}_{what}" for who in ("step", "compensation", "hook") for what in _ATTEMPT),
        *(f"workflow_{what}" for what in (*_RUN, "completed", "failed", "cancelled")),
        *("step_branch_completed", "step_item_completed", "timer_fired", *_RENAMED.values()),
    )
)


def _kind(event: TimelineEvent, role: str, step: Step | None) -> str:
    source, _, what = event.event.partition("_")
    if source != "action":
        return _RENAMED.get(event.event) or event.event.replace("machine_", "workflow_")
    if role in _SUBJECTS or step is None:
        return f"{_SUBJECTS.get(role, 'step')}_{what}"
    if what == "started" and step.type in ("signal", "wait_for_workflows"):
        opening = step.type == "wait_for_workflows" and role == "start"
        return "workflow_waiting" if opening else "workflow_resumed"
    if what == "completed" and event.index is not None:
        return "step_branch_completed" if step.type == "parallel" else "step_item_completed"
    return f"step_{what}"


def to_workflow_event(event: TimelineEvent, definition: Definition) -> WorkflowEvent:
    place, step = place_of(event.state_name), step_at(definition, event.state_name)
    fields: dict[str, Any] = asdict(event) | {
        "event": _kind(event, place.role, step),
        "state_name": step.name if step else "",
        "handler": event.handler or None,
    }
    if step and step.handlers and event.index is not None:
        which = event.index if step.type == "parallel" else 0
        fields["handler"], fields["queue"] = step.handlers[which], step.lanes[which][1]
    return WorkflowEvent(
        **fields,
        workflow_id=event.machine_id,
        step_index=place.step,
        step_name=step.name if step else None,
        step_type=step.type if step else None,
    )
