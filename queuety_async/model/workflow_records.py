"""What calls about workflows return."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from queuety_async.model.records import TimelineEvent, TracedJob
from queuety_async.model.returned import Returned


class WorkflowStatus(StrEnum):
    """Where a workflow stands."""

    RUNNING = "running"
    PAUSED = "paused"
    WAITING_FOR_SIGNAL = "waiting_for_signal"
    WAITING_FOR_WORKFLOWS = "waiting_for_workflows"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class WorkflowState(Returned, frozen=True, kw_only=True):
    """`ending` is the status that a run will have once it has compensated."""

    workflow_id: str
    name: str
    status: WorkflowStatus
    current_step: int
    current_step_name: str | None
    total_steps: int
    state: dict[str, Any]
    parent_workflow_id: str | None
    parent_step_index: int | None
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    error_message: str | None
    ending: WorkflowStatus | None
    budget: dict[str, int] | None
    artifact_count: int
    artifact_keys: list[str]
    visit: int
    cursor: str
    wait_type: str | None = None
    wait_mode: str | None = None
    waiting_for: list[str] | None = None
    wait_details: dict[str, Any] | None = None


class WorkflowRow(Returned, frozen=True):
    """A workflow in a listing, without its state."""

    id: str
    name: str
    status: WorkflowStatus
    current_step: int | None
    current_step_name: str | None
    total_steps: int
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    started_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    failed_at: datetime | None
    cursor: str
    visit: int
    parent_id: str | None
    entered_at: datetime
    indexed: dict[str, Any]


class WorkflowEvent(TimelineEvent, frozen=True, kw_only=True):
    """`state_name` is the step's name, and empty for an event of the run as a whole."""

    workflow_id: str
    step_index: int | None
    step_name: str | None
    step_type: str | None


class TracedWorkflow(WorkflowRow, frozen=True):
    state: dict[str, Any]
    definition: dict[str, Any]
    error_message: str | None


class TracedStep(Returned, frozen=True):
    step_index: int
    step_name: str
    step_type: str
    events: list[WorkflowEvent]
    latest: WorkflowEvent | None


class WorkflowTrace(Returned, frozen=True):
    """A workflow's whole history: its steps, events, jobs, logs, artifacts and signals."""

    workflow: TracedWorkflow
    steps: list[TracedStep]
    events: list[WorkflowEvent]
    jobs: list[TracedJob]
    logs: list[dict[str, Any]]
    artifacts: list[Any]
    chunks: list[Any]
    signals: list[dict[str, Any]]
    wait_dependencies: list[dict[str, Any]]
