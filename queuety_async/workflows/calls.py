"""The app's calls for declaring, driving and inspecting workflows."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from typing import Any, TypedDict, Unpack, cast

from queuety_async.kernel.runs import artifacts, control, listing, statuses, waiting
from queuety_async.kernel.runs.calls import find_runs, matching
from queuety_async.kernel.runs.run import Run
from queuety_async.kernel.runs.search import RunFilters
from queuety_async.kernel.runs.statuses import AS_MACHINE, AS_WORKFLOW
from queuety_async.kernel.runtime import Calls
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError, NotFound, RunNotFound
from queuety_async.model.records import Artifact, Chunk, Page, Receipt
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import (
    WorkflowEvent,
    WorkflowRow,
    WorkflowState,
    WorkflowStatus,
    WorkflowTrace,
)
from queuety_async.workflows import history
from queuety_async.workflows.builder import WorkflowBuilder
from queuety_async.workflows.kind import WORKFLOWS
from queuety_async.workflows.signals import APPROVAL, INPUT, REJECTED
from queuety_async.workflows.status import status_at, to_row, to_state


class Sending(TypedDict, total=False):
    event_id: str | None
    if_visit: int | None


class WorkflowCalls(Calls):
    """Each call on one workflow is that of a `Run`, for which a machine's id is unknown."""

    def workflow(self, name: str) -> WorkflowBuilder:
        """Begin to declare a workflow."""
        checked = checks.name(name, "a workflow's name", DefinitionError)
        return WorkflowBuilder(self._runtime, checked)

    def _workflow(self, workflow_id: str) -> Run:
        return Run(self._runtime, workflow_id, "workflow")

    async def run_workflow(
        self, name: str, state: Any = None, *, idempotency_key: str | None = None
    ) -> str:
        """Start the workflow that `register` was given under this name."""
        builders = self._runtime.builders
        builder = builders.get(name)
        if not isinstance(builder, WorkflowBuilder):
            hint = checks.near_match(str(name), builders)
            raise NotFound(f"no workflow is registered as {name!r}; use app.register().{hint}")
        return await builder.dispatch(state, idempotency_key=idempotency_key)

    async def signal(
        self,
        workflow_id: str,
        name: str,
        data: Any = None,
        *,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> Receipt:
        """Send a signal, which is kept until a wait takes it.

        With `if_visit` from the run's status, only the wait that was open then can take it.
        Raises `EventRejected` if the open wait would have it replace what dispatch or a step wrote.
        """
        run = self._workflow(workflow_id)
        return await run.send(name, data, event_id=event_id, if_visit=if_visit)

    async def approve_workflow(
        self,
        workflow_id: str,
        data: Any = None,
        signal_name: str = APPROVAL,
        **options: Unpack[Sending],
    ) -> Receipt:
        """Send the signal that `wait_for_approval` and `wait_for_decision` take."""
        return await self.signal(workflow_id, signal_name, data, **options)

    async def reject_workflow(
        self,
        workflow_id: str,
        data: Any = None,
        signal_name: str = REJECTED,
        **options: Unpack[Sending],
    ) -> Receipt:
        """Send the signal that `wait_for_decision` takes as a rejection."""
        return await self.signal(workflow_id, signal_name, data, **options)

    async def submit_workflow_input(
        self,
        workflow_id: str,
        data: Any = None,
        signal_name: str = INPUT,
        **options: Unpack[Sending],
    ) -> Receipt:
        """Send the signal that `wait_for_input` takes."""
        return await self.signal(workflow_id, signal_name, data, **options)

    async def workflow_status(self, workflow_id: str) -> WorkflowState | None:
        """None for an unknown id."""
        try:
            view = await statuses.read_view(self._runtime.shard_of_run(workflow_id), workflow_id)
            return await to_state(self._runtime, view)
        except RunNotFound:
            return None

    async def workflow_wait(
        self,
        workflow_id: str,
        status: WorkflowStatus | str | None = None,
        timeout: Duration | None = None,
    ) -> WorkflowState:
        """Wait until the run has ended, or is seen to have `status`."""
        with AS_WORKFLOW:
            if status is None:
                view = await waiting.wait(self._runtime, workflow_id, "workflow", None, timeout)
            else:
                view = await waiting.wait_for_status(
                    self._runtime, workflow_id, WORKFLOWS, status, timeout
                )
            return await to_state(self._runtime, view)

    def workflow_watch(
        self,
        workflow_id: str,
        after: str | None = None,
        kinds: Iterable[str] | None = None,
        *,
        with_state: bool = True,
    ) -> AsyncGenerator[WorkflowEvent | Chunk]:
        """The workflow's events and chunks after a cursor, then live until it ends."""
        items = self._workflow(workflow_id).watch(after, kinds, with_state=with_state)
        return cast(AsyncGenerator[WorkflowEvent | Chunk], items)

    async def workflow_definition(self, workflow_id: str) -> Definition:
        """The definition that the workflow is pinned to."""
        return await self._workflow(workflow_id).definition()

    async def list_workflows(
        self,
        limit: int = 50,
        status: WorkflowStatus | str | None = None,
        *,
        name: str | None = None,
        cursor: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> Page[WorkflowRow]:
        """Newest first."""
        page = await find_runs(self._runtime, "workflow", name, status, filters, limit, cursor)
        return Page((to_row(*listed) for listed in page), page.cursor)

    async def workflow_counts(self) -> dict[str, dict[WorkflowStatus, int]]:
        """How many runs of each name have each status."""
        counts: dict[str, Counter[WorkflowStatus]] = {}
        for _, bucket, definition, stored in await listing.groups(
            self._runtime, listing.of_kind("workflow")
        ):
            shown = status_at(definition, bucket.state, stored)
            counts.setdefault(definition.name, Counter())[shown] += bucket.size
        return {name: dict(counts[name]) for name in sorted(counts)}

    async def workflow_timeline(
        self, workflow_id: str, limit: int = 100, offset: int = 0, *, with_state: bool = True
    ) -> list[WorkflowEvent]:
        """A page of the workflow's events, oldest first."""
        events = await self._workflow(workflow_id).timeline(limit, offset, with_state=with_state)
        return cast(list[WorkflowEvent], events)

    async def workflow_trace(self, workflow_id: str, *, with_state: bool = True) -> WorkflowTrace:
        """The workflow's whole history, in one bundle."""
        return cast(WorkflowTrace, await self._workflow(workflow_id).trace(with_state=with_state))

    async def workflow_state_at(
        self, workflow_id: str, step_index: int | str
    ) -> dict[str, Any] | None:
        """The state after a step's latest completion, or None if it has not completed."""
        with AS_WORKFLOW:
            return await history.state_after(self._runtime, workflow_id, step_index)

    async def cancel_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> None:
        """End the workflow as cancelled."""
        await self._workflow(workflow_id).cancel(if_visit=if_visit)

    async def pause_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> None:
        """Hold the workflow's next attempt. One that has started still commits."""
        await self._workflow(workflow_id).pause(if_visit=if_visit)

    async def resume_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> None:
        """Let a paused workflow go on."""
        await self._workflow(workflow_id).resume(if_visit=if_visit)

    async def retry_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> None:
        """Run what failed in the workflow again."""
        await self._workflow(workflow_id).retry(if_visit=if_visit)

    async def delete_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> None:
        """Remove the workflow and its history, and free its key."""
        await self._workflow(workflow_id).delete(if_visit=if_visit)

    async def purge_workflows(
        self,
        older_than: Duration,
        *,
        status: WorkflowStatus | str | None = None,
        name: str | None = None,
    ) -> int:
        """Delete runs that ended that long ago, except those that can still be retried."""
        wanted = matching(self._runtime, "workflow", name, status)
        return await control.purge(self._runtime, wanted, older_than)

    async def fork_workflow(self, workflow_id: str, *, if_visit: int | None = None) -> str:
        """Start a copy of the workflow, and return its id."""
        return await self._workflow(workflow_id).fork(if_visit=if_visit)

    async def rewind_workflow(
        self,
        workflow_id: str,
        to_step: int | str,
        *,
        at_event: int | None = None,
        if_visit: int | None = None,
    ) -> None:
        """Restore the state from after that step, and run on from the next.

        In a loop that is its last round, or the one whose `step_completed` has the id `at_event`.
        """
        with AS_WORKFLOW:
            await history.rewind(self._runtime, workflow_id, to_step, at_event, if_visit)

    async def put_artifact(
        self, run_id: str, key: str, content: Any, kind: str = "json", metadata: Any = None
    ) -> None:
        """Store an artifact with a workflow or machine. In a handler, use `ctx.put_artifact`."""
        with AS_MACHINE:
            await artifacts.put(self._runtime, run_id, key, content, kind, metadata)

    async def workflow_artifact(self, workflow_id: str, key: str) -> Artifact | None:
        """What the workflow stored under that key, or None."""
        return await self._workflow(workflow_id).artifact(key)

    async def workflow_artifacts(
        self, workflow_id: str, include_content: bool = False
    ) -> list[Artifact]:
        """All that the workflow has stored beside its state."""
        return await self._workflow(workflow_id).artifacts(include_content)

    async def delete_workflow_artifact(self, workflow_id: str, key: str) -> bool:
        """Returns whether there was one."""
        with AS_WORKFLOW:
            await statuses.read_run(self._runtime, workflow_id, "workflow")
            return await artifacts.delete(self._runtime, workflow_id, key)
