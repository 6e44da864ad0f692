"""How commands print a run's status, rows and events."""

from queuety_async.cli import output
from queuety_async.cli.exits import Failure
from queuety_async.model.records import MachineRow, MachineStatus, TimelineEvent
from queuety_async.model.run_records import RunRow, RunStatus
from queuety_async.model.workflow_records import WorkflowState

Status = RunStatus | MachineStatus | WorkflowState


def _destination(event: TimelineEvent) -> str | None:
    """In a chart, the next row need not name it."""
    entered = event.output.get("entered") if event.event == "transitioned" else None
    return f"-> {', '.join(entered)}" if entered else None


def active_states(row: MachineRow | RunRow) -> str | None:
    """With no space, so that a row still splits into its columns."""
    return ",".join(row.active_states) or None


def event_detail(event: TimelineEvent) -> str | None:
    parts = (event.event_name, _destination(event), event.handler, event.error_message)
    return " ".join(part for part in parts if part) or None


def run_columns(place: output.Column, time: output.Column, *first: str) -> output.Columns:
    """Commands that read a listing take its first two columns (`targets.py`)."""
    indexed: output.Column = ("indexed", lambda row: row.indexed or None)
    return ["id", "visit", *first, "name", "status", place, VERSION, time, indexed]


VERSION = ("version", "definition_version")
ROW_COLUMNS = run_columns(("at", active_states), ("entered", "entered_at"), "kind")
EVENT_COLUMNS: output.Columns = [
    "id",
    ("time", "created_at"),
    "event",
    ("at", "state_name"),
    "attempt",
    ("ms", "duration_ms"),
    ("detail", event_detail),
]


def show_status(status: Status) -> None:
    """As text, each of the things that a run waits for is given by its words alone."""
    if isinstance(status, RunStatus):
        awaited = " or ".join(wait.text for wait in status.waiting_for)
        output.show_record(status, waiting_for=awaited or None)
    else:
        output.show_record(status)


def show_outcome(status: Status, expected: bool = False) -> None:
    """Print a status that was waited for. A run that ended badly fails the command."""
    show_status(status)
    if status.status in ("failed", "cancelled") and not expected:
        raise Failure(f"{status.name} ended as {status.status}.")
