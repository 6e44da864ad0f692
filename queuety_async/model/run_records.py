"""What calls about a run of either kind return."""

from datetime import datetime
from typing import Any, TypeAlias

from queuety_async.model.enums import RunKind, StateMachineStatus, WaitReason
from queuety_async.model.returned import Returned
from queuety_async.model.workflow_records import WorkflowStatus

ShownStatus: TypeAlias = StateMachineStatus | WorkflowStatus


class Wait(Returned, frozen=True):
    """One thing that a run waits for. `text` completes "It waits for".

    `name` is the event, child's id, budget, queue or handler, or where a timer leads.
    """

    reason: WaitReason
    text: str
    name: str | None = None
    until: datetime | None = None


class RunRow(Returned, frozen=True):
    """A line of `list_runs`. Its `cursor` continues the listing after it.

    `status` is a `StateMachineStatus` or a `WorkflowStatus`. `current_state` is a machine's state,
    or a workflow's step if it is at one. `entered_at` is when the present visit began.
    `indexed` has the values of its `index_by` keys. `active_states` has a chart's active leaves.
    """

    id: str
    kind: RunKind
    name: str
    status: str
    current_state: str | None
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    parent_id: str | None
    started_at: datetime
    entered_at: datetime
    updated_at: datetime
    visit: int
    cursor: str
    indexed: dict[str, Any]
    active_states: list[str]


class RunStatus(RunRow, frozen=True):
    """Here `cursor` is the id of the run's last event, to watch from.

    `waiting_for` is empty once the run has ended, and while its work is running or just in line.
    The branches are counted while a fan-out is open.
    """

    state: dict[str, Any]
    available_events: list[str]
    waiting_for: list[Wait]
    branches_done: int | None
    branches_total: int | None
    error_message: str | None
    retryable: bool


class ArchiveInfo(Returned, frozen=True):
    """`location` is None if neither this process nor the namespace has an archive.

    Then `is_needed` says that runs fill over half of Redis. `problem` is why this process cannot
    use the archive now. `backlog` runs are due to go there, `waking` runs are wanted back, and
    `garbage` objects wait to be deleted.
    """

    location: str | None
    problem: str | None
    is_needed: bool
    runs: int
    bytes: int
    backlog: int
    waking: int
    garbage: int
