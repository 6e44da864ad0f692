"""What calls about machines return."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from queuety_async.model.enums import Outcome, RejectReason, StateMachineStatus
from queuety_async.model.returned import Returned

Item = TypeVar("Item")


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


class Page(list[Item]):
    """A list of results. Pass `cursor` back for the next page; it is None on the last."""

    def __init__(self, items: Iterable[Item] = (), cursor: str | None = None) -> None:
        super().__init__(items)
        self.cursor = cursor


class Receipt(Returned, frozen=True):
    """Proof that an event is stored. `cursor` is its place in the timeline."""

    machine_id: str
    cursor: str
    outcome: Outcome


class MachineStatus(Returned, frozen=True):
    """`active_states` has the active leaves, and `current_state` holds them all."""

    machine_id: str
    name: str
    status: StateMachineStatus
    current_state: str
    state: dict[str, Any]
    available_events: list[str]
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    error_message: str | None
    current_action: str | None
    terminal_status: StateMachineStatus | None
    visit: int
    cursor: str
    parent_id: str | None
    active_states: list[str]


class MachineRow(Returned, frozen=True):
    """A line of `list_machines`. Its `cursor` continues the listing after it."""

    id: str
    name: str
    status: StateMachineStatus
    current_state: str
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    started_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    failed_at: datetime | None
    visit: int
    cursor: str
    parent_id: str | None
    entered_at: datetime
    indexed: dict[str, Any]
    active_states: list[str]


class MachineCount(Returned, frozen=True):
    """How many machines of one definition stand in one state."""

    name: str
    definition_version: str | None
    definition_hash: str
    current_state: str
    status: StateMachineStatus
    count: int


class LeafCount(Returned, frozen=True):
    """How many live machines have one leaf active. A chart counts once in each of its regions."""

    name: str
    definition_version: str | None
    state: str
    count: int


class Chunk(Returned, frozen=True):
    """Something streamed. Chunks of a later `attempt` replace the earlier ones of the same `visit`.

    One from `ctx.chunk` has the `kind` "text". One from `ctx.emit` has a `value`, and empty `text`.
    In a timeline or trace, `partial` marks one whose attempt failed or was interrupted.
    `index` is the branch, in a workflow's fan-out.
    """

    text: str
    visit: int
    attempt: int
    cursor: str = ""
    partial: bool = False
    index: int | None = None
    kind: str = "text"
    value: Any = None


class Interrupted(Returned, frozen=True):
    """What an action had done when it was cut off.

    `text` is what its latest attempt to stream had streamed. `results` has the JSON values that
    `ctx.once` had saved, by key.
    """

    text: str
    results: dict[str, Any]


class TimelineEvent(Returned, frozen=True, kw_only=True):
    """One thing that happened to a machine. `event` is its type."""

    id: int
    machine_id: str
    event: str
    state_name: str
    visit: int
    cursor: str
    created_at: datetime
    job_id: str | None = None
    handler: str | None = None
    event_name: str | None = None
    transition_name: str | None = None
    queue: str | None = None
    attempt: int | None = None
    index: int | None = None
    input: Any = None
    output: Any = None
    state_before: dict[str, Any] | None = None
    state_after: dict[str, Any] | None = None
    context: Any = None
    artifacts: list[Any] = msgspec.field(default_factory=list)
    chunks: list[Any] = msgspec.field(default_factory=list)
    logs: list[dict[str, Any]] = msgspec.field(default_factory=list)
    error: dict[str, Any] | None = None
    error_message: str | None = None
    duration_ms: float | None = None


class TracedMachine(MachineRow, frozen=True):
    state: dict[str, Any]
    definition: dict[str, Any]
    error_message: str | None


class TracedState(Returned, frozen=True):
    state_name: str
    events: list[TimelineEvent]
    latest: TimelineEvent | None


class TracedJob(Returned, frozen=True):
    """The work of one visit's action, over all its attempts."""

    id: str
    handler: str
    queue: str
    state_name: str
    status: str
    attempts: int
    config: dict[str, Any]
    created_at: datetime
    error_message: str | None


class MachineTrace(Returned, frozen=True):
    """A machine's whole history: its events, jobs, logs, artifacts and chunks."""

    machine: TracedMachine
    states: list[TracedState]
    events: list[TimelineEvent]
    jobs: list[TracedJob]
    logs: list[dict[str, Any]]
    artifacts: list[Any]
    chunks: list[Any]


class Artifact(Returned, frozen=True):
    """A value that is stored beside a run's state, under a key."""

    run_id: str
    key: str
    kind: str
    state_name: str | None
    metadata: dict[str, Any]
    content: Any
    created_at: datetime
    updated_at: datetime
    step_index: int | None = None


class UndeliveredEvent(Returned, frozen=True):
    """An event that was accepted or sent as an effect, and that no transition took.

    `name` is its run's, and `state_name` the state or step that the run was in at the time.
    """

    id: str
    machine_id: str
    name: str | None
    state_name: str | None
    event: str
    payload: dict[str, Any]
    reason: RejectReason
    message: str
    created_at: datetime
    cursor: str


class MigrationReport(Returned, frozen=True):
    """`skipped` gives the reason for each machine that could not move."""

    migrated: list[str]
    skipped: dict[str, str]
    cursor: str | None
    dry_run: bool


class MissingHandlers(Returned, frozen=True):
    """A definition with live runs, or a job with live calls, and the code that this app lacks.

    `kind` is "machine", "workflow" or "job". A job has no version, and its hash is empty.
    """

    name: str
    definition_version: str | None
    definition_hash: str
    live: int
    handlers: list[str]
    kind: str
