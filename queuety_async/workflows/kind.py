"""Workflows as a kind of run: everything is put in terms of steps and signals."""

from collections.abc import Collection

from msgspec.structs import replace

from queuety_async.kernel.runs import sending, statuses, waiting
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.kinds import Contents, Kind
from queuety_async.kernel.runs.standing import MOST_CHILDREN, for_child, for_event
from queuety_async.kernel.runs.wait_limit import WaitLimit
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec, notes
from queuety_async.model.enums import RunKind
from queuety_async.model.errors import EventRejected
from queuety_async.model.places import place_of, start_of, step_at, steps_of
from queuety_async.model.records import Artifact, Receipt
from queuety_async.model.run_records import ShownStatus, Wait
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import WorkflowStatus
from queuety_async.store.operations import workflows
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.runs import Standing
from queuety_async.store.operations.views import RunView
from queuety_async.workflows import history, mail, status
from queuety_async.workflows.events import EVENT_TYPES
from queuety_async.workflows.outline import outline_of


class WorkflowKind:
    name: RunKind = "workflow"
    statuses: type[ShownStatus] = WorkflowStatus
    event_types: Collection[str] = EVENT_TYPES
    private_keys: tuple[str, ...] = ("_ending",)

    status = staticmethod(status.status_at)
    graph = staticmethod(outline_of)
    event = staticmethod(history.shown)
    trace = staticmethod(history.trace)
    fork = staticmethod(history.fork)
    retry_ended = staticmethod(history.retry_settled)

    def place(self, definition: Definition, state: str) -> str | None:
        step = step_at(definition, state)
        return step.name if step else None

    def first_state(self, definition: Definition, place: str) -> str:
        return start_of(steps_of(definition), history.step_index(definition, place))

    def artifact(self, stored: Artifact, definition: Definition) -> Artifact:
        if not (state := stored.state_name):
            return replace(stored, state_name=None)
        name = self.place(definition, state)
        return replace(stored, state_name=name, step_index=place_of(state).step)

    async def contents(self, runtime: Runtime, view: RunView) -> Contents:
        data = await status.data_of(runtime, view)
        return Contents(codec.public(data), status.error_message(view, data))

    async def awaited(
        self, runtime: Runtime, standing: Standing, definition: Definition
    ) -> list[Wait]:
        view = standing.view
        step = step_at(definition, view.state_name)
        if step is None or place_of(view.state_name).role != "start":
            return []
        for_signals = step.type == "signal" and not view.action_pending
        for_runs = step.type in ("run_workflow", "wait_for_workflows") and standing.branches
        if not (for_signals or for_runs):
            return []
        shard, keys = runtime.shard_of_run(view.id), status.keys_of_wait(step)
        now = await statuses.read_view(shard, view.id, [codec.quoted(key) for key in keys])
        if now.visit != view.visit:
            return []
        data = await status.data_of(runtime, now)
        remaining = (await status.progress(runtime, now, step, data)).remaining
        if for_signals:
            return [for_event(name, "signal") for name in remaining]
        return [for_child(run_id) for run_id in remaining[:MOST_CHILDREN]]

    def _at_step(self, rejection: EventRejected, definition: Definition) -> EventRejected:
        rejection.current_state = self.place(definition, rejection.current_state) or ""
        return rejection

    async def send(self, runtime: Runtime, run_id: str, envelope: Envelope) -> Receipt:
        view, definition = await statuses.read_run(runtime, run_id, self.name)
        try:
            await mail.check(runtime.shard_of_run(run_id), view, definition, envelope)
            return await sending.send(runtime, run_id, envelope, signal=True)
        except EventRejected as rejection:
            raise self._at_step(rejection, definition) from None

    async def at_rest_after(
        self, runtime: Runtime, run_id: str, envelope: Envelope, number: int, wait_limit: WaitLimit
    ) -> RunView:
        """A wait that is open and at rest has seen the signal, whether or not it took it."""
        shard = runtime.shard_of_run(run_id)
        _, definition = await statuses.read_run(runtime, run_id)

        async def has_rested(view: RunView) -> bool:
            if view.status != "waiting":
                return False
            if envelope.event in definition.by_name[view.state_name].collects:
                return True
            if await workflows.is_kept(shard, run_id, number):
                return False
            # The view is older than that answer, so the signal may have been taken in between.
            return (await statuses.read_view(shard, run_id, False)).rev == view.rev

        view = await waiting.until(runtime, run_id, has_rested, wait_limit)
        async for event_id, note in (await History.open(runtime, run_id, number)).notes(live=False):
            if isinstance(note, notes.Rejected) and note.envelope == number:
                rejection = await waiting.rejection_at(runtime, run_id, event_id, note)
                raise self._at_step(rejection, definition)
        return view


WORKFLOWS: Kind = WorkflowKind()
