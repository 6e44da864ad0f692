"""Machines as a kind of run. The kernel's terms are their own, so little needs translating."""

from collections.abc import Collection

from queuety_async.kernel.runs import control, inspection, sending, statuses, waiting
from queuety_async.kernel.runs.kinds import Contents, Kind
from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runs.standing import for_child, for_event
from queuety_async.kernel.runs.wait_limit import WaitLimit
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec
from queuety_async.model.enums import RunKind, StateMachineStatus
from queuety_async.model.records import Artifact, TimelineEvent
from queuety_async.model.run_records import ShownStatus, Wait
from queuety_async.model.table import Definition
from queuety_async.model.timeline import EVENT_TYPES
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.runs import Standing
from queuety_async.store.operations.views import RunView


class MachineKind:
    name: RunKind = "machine"
    statuses: type[ShownStatus] = StateMachineStatus
    event_types: Collection[str] = EVENT_TYPES
    private_keys: tuple[str, ...] = ()

    send = staticmethod(sending.send)
    trace = staticmethod(inspection.trace)
    fork = staticmethod(control.fork)

    async def retry_ended(self, runtime: Runtime, run_id: str, if_visit: int | None) -> bool:
        return False

    def status(self, definition: Definition, state: str, status: StateMachineStatus) -> ShownStatus:
        return status

    def place(self, definition: Definition, state: str) -> str:
        return state

    def first_state(self, definition: Definition, place: str) -> str:
        return place

    def graph(self, definition: Definition) -> Definition:
        return definition

    def artifact(self, stored: Artifact, definition: Definition) -> Artifact:
        return stored

    async def event(
        self, event: TimelineEvent, definition: Definition, pages: Pages
    ) -> TimelineEvent:
        return event

    async def contents(self, runtime: Runtime, view: RunView) -> Contents:
        return Contents(codec.public_state(view.data), statuses.error_message(view))

    async def awaited(
        self, runtime: Runtime, standing: Standing, definition: Definition
    ) -> list[Wait]:
        view = standing.view
        busy = {name for acting in view.acting for name in definition.tree.path(acting)}
        # What a busy state takes is for its action to return, or else waits for that.
        events = dict.fromkeys(
            each.event
            for leaf in statuses.active_states(view, definition)
            for source, each in definition.inherited(leaf)
            if each.event and source.name not in busy
        )
        waits = [for_event(event) for event in events if event not in standing.reserved]
        if len(waits) < len(events):
            # A detached child may report too, and its parent does not know which one will.
            waits += [for_child(each) for each in standing.children] or [for_child(None)]
        return waits

    async def at_rest_after(
        self, runtime: Runtime, run_id: str, envelope: Envelope, number: int, wait_limit: WaitLimit
    ) -> RunView:
        return await waiting.at_rest_after_transition(runtime, run_id, number, wait_limit)


MACHINES: Kind = MachineKind()
