"""What the calls on a run leave to its kind. `machines/` and `workflows/` each have one."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runs.wait_limit import WaitLimit
from queuety_async.kernel.runtime import Runtime
from queuety_async.model.enums import RunKind, StateMachineStatus
from queuety_async.model.records import Artifact, MachineTrace, Receipt, TimelineEvent
from queuety_async.model.run_records import ShownStatus, Wait
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import WorkflowTrace
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.runs import Standing
from queuety_async.store.operations.views import RunView


class Contents(NamedTuple):
    state: dict[str, Any]
    error_message: str | None


class Kind(Protocol):
    """A `place` is what users know a state as: the state itself, or the step that it is part of."""

    name: RunKind
    statuses: type[ShownStatus]
    event_types: Collection[str]
    # What `contents` needs of the state, whichever keys were asked for.
    private_keys: tuple[str, ...]

    def status(self, definition: Definition, state: str, status: StateMachineStatus) -> ShownStatus:
        """What a status is called."""

    def place(self, definition: Definition, state: str) -> str | None: ...

    def first_state(self, definition: Definition, place: str) -> str:
        """The state in which a place begins."""

    def graph(self, definition: Definition) -> Definition:
        """The definition in terms of places."""

    def artifact(self, stored: Artifact, definition: Definition) -> Artifact: ...

    async def event(
        self, event: TimelineEvent, definition: Definition, pages: Pages
    ) -> TimelineEvent: ...

    async def contents(self, runtime: Runtime, view: RunView) -> Contents: ...

    async def awaited(
        self, runtime: Runtime, standing: Standing, definition: Definition
    ) -> list[Wait]:
        """The events and other runs that would move the run on."""

    async def send(self, runtime: Runtime, run_id: str, envelope: Envelope) -> Receipt:
        """Raises `RunNotFound` for a run of another kind, and leaves it alone."""

    async def at_rest_after(
        self, runtime: Runtime, run_id: str, envelope: Envelope, number: int, wait_limit: WaitLimit
    ) -> RunView:
        """Wait until the run has dealt with the envelope of that number, and waits or has ended."""

    async def trace(
        self, runtime: Runtime, run_id: str, with_state: bool
    ) -> MachineTrace | WorkflowTrace: ...

    async def retry_ended(self, runtime: Runtime, run_id: str, if_visit: int | None) -> bool:
        """Run again what failed in a run that did not fail itself. False if there is nothing."""

    async def fork(
        self, runtime: Runtime, run_id: str, at_event: int | None, if_visit: int | None
    ) -> str: ...
