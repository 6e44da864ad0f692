"""`Run`: the calls on one machine or workflow. What differs between them is left to `Kind`."""

import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, nullcontext, suppress
from typing import Any

from queuety_async.kernel.runs import (
    artifacts,
    control,
    finding,
    inspection,
    standing,
    statuses,
    waiting,
)
from queuety_async.kernel.runs.envelopes import make_envelope
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.kinds import Kind
from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, limits
from queuety_async.model.checks import Duration
from queuety_async.model.enums import RunKind
from queuety_async.model.errors import InvalidCursor, InvalidValue, RunNotFound, WrongStatus
from queuety_async.model.records import Artifact, Chunk, MachineTrace, Page, Receipt, TimelineEvent
from queuety_async.model.run_records import RunRow, RunStatus
from queuety_async.model.table import Definition
from queuety_async.model.workflow_records import WorkflowTrace
from queuety_async.store.operations import runs
from queuety_async.store.operations.views import RunView

_NOT_FOUND = {"machine": statuses.AS_MACHINE, "workflow": statuses.AS_WORKFLOW}
_AS_IT_IS = nullcontext()


class Run:
    """A machine or workflow, from `app.get_run(id)`. An unknown id raises `RunNotFound`.

    `kind` is the one that was asked for, if any. A run of the other kind is then unknown too.
    A control call that the status or `if_visit` does not allow raises `WrongStatus`.
    """

    __slots__ = ("_not_found", "_runtime", "id", "kind")

    def __init__(self, runtime: Runtime, run_id: str, kind: RunKind | None = None) -> None:
        self._runtime = runtime
        self._not_found = _NOT_FOUND[kind] if kind else _AS_IT_IS
        self.id = run_id  #: What `dispatch` returned.
        self.kind = kind  #: The kind that `get_run` was told to insist on, or None.

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    async def _open(self) -> tuple[Kind, Definition]:
        _, definition = await statuses.read_run(self._runtime, self.id, self.kind)
        return self._runtime.kinds[definition.kind], definition

    async def _kind(self) -> Kind:
        """For what checks the kind by itself."""
        return self._runtime.kinds[self.kind] if self.kind else (await self._open())[0]

    def _pages(self) -> Pages:
        return Pages(self._runtime.shard_of_run(self.id), self.id)

    async def status(self, keys: Iterable[str] | None = None) -> RunStatus:
        """With `keys`, only those keys of the state are read. `keys=[]` reads none."""
        with self._not_found:
            return await standing.read(self._runtime, self.id, self.kind, keys)

    async def send(
        self,
        event: str,
        payload: Any = None,
        *,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> Receipt:
        """Send a machine an event, or a workflow a signal. Raises `EventRejected`."""
        runtime = self._runtime
        envelope = make_envelope(runtime, event, payload, event_id, if_visit)
        # Trying the first kind costs no more than asking which it is.
        *others, last = runtime.kinds_like(self.kind)
        for kind in others:
            with suppress(RunNotFound):
                return await kind.send(runtime, self.id, envelope)
        with self._not_found:
            return await last.send(runtime, self.id, envelope)

    async def call(
        self,
        event: str,
        payload: Any = None,
        timeout: Duration | None = None,
        *,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> RunStatus:
        """Send, and return the status once the run has dealt with it and waits or has ended."""
        envelope = make_envelope(self._runtime, event, payload, event_id, if_visit)
        with self._not_found:
            return await waiting.call(
                self._runtime, self.id, await self._kind(), envelope, timeout, standing.of_view
            )

    async def wait(
        self,
        state: str | None = None,
        timeout: Duration | None = None,
        *,
        status: str | None = None,
    ) -> RunStatus:
        """Wait until the run has ended, or sooner: until it is in or has passed through `state`,
        which for a workflow is a step, or until it is seen to have `status`.
        """
        with self._not_found:
            return await standing.of_view(self._runtime, await self._wait(state, status, timeout))

    async def _wait(self, place: str | None, status: object, timeout: Duration | None) -> RunView:
        runtime = self._runtime
        if place is not None and status is not None:
            raise InvalidValue("wait for a state or for a status, not for both.")
        view, definition = await statuses.read_run(runtime, self.id, self.kind)
        kind = runtime.kinds[definition.kind]
        if status is not None:
            return await waiting.wait_for_status(runtime, self.id, kind, status, timeout)
        state = None if place is None else kind.first_state(definition, place)
        if place is not None and kind.place(definition, view.state_name) == place:
            return await statuses.read_view(runtime.shard_of_run(self.id), self.id)
        return await waiting.wait(runtime, self.id, kind.name, state, timeout)

    def watch(
        self,
        after: str | None = None,
        kinds: Iterable[str] | None = None,
        *,
        with_state: bool = True,
    ) -> AsyncGenerator[TimelineEvent | Chunk]:
        """Yield events and chunks from the start or after a cursor, until the run ends.

        `kinds` are types of event, or "chunk".
        """
        known = {each for kind in self._runtime.kinds_like(self.kind) for each in kind.event_types}
        return self._watch(after, inspection.check_kinds(kinds, known), with_state)

    async def _watch(
        self, after: str | None, kinds: frozenset[str] | None, with_state: bool
    ) -> AsyncGenerator[TimelineEvent | Chunk]:
        with self._not_found:
            history = await History.at_cursor(self._runtime, self.id, after)
            view = history.location.view
            definition = await statuses.definition_of(self._runtime, view, self.kind)
            kind, pages = self._runtime.kinds[definition.kind], self._pages()
            wanted = inspection.check_kinds(kinds, kind.event_types)
            with_state = with_state and wanted != frozenset(["chunk"])
            async with aclosing(history.items(live=True, with_state=with_state)) as items:
                async for item in items:
                    if isinstance(item, Chunk):
                        if wanted is None or "chunk" in wanted:
                            yield item
                        continue
                    event = await kind.event(item, definition, pages)
                    if wanted is None or event.event in wanted:
                        yield event

    async def timeline(
        self, limit: int = 100, offset: int = 0, *, with_state: bool = True
    ) -> list[TimelineEvent]:
        """Oldest first. Ids count from 1, so `offset` is also the id to read after."""
        with self._not_found:
            (kind, definition), pages = await self._open(), self._pages()
            events = await inspection.timeline(self._runtime, self.id, limit, offset, with_state)
            return [await kind.event(event, definition, pages) for event in events]

    async def trace(self, *, with_state: bool = True) -> MachineTrace | WorkflowTrace:
        """The whole history. Without `with_state`, events carry no copies of the state."""
        with self._not_found:
            kind, _ = await self._open()
            return await kind.trace(self._runtime, self.id, with_state)

    async def state_at(self, event_id: int) -> dict[str, Any]:
        """The state after an event of the timeline. Raises `NotFound` if there is no such event."""
        with self._not_found:
            await self._check_kind()
            return await inspection.state_at(self._runtime, self.id, event_id)

    async def definition(self) -> Definition:
        """The table that a machine is pinned to, or a workflow's steps as a graph."""
        with self._not_found:
            kind, definition = await self._open()
            return kind.graph(definition)

    async def artifacts(self, include_content: bool = False) -> list[Artifact]:
        """In order of key."""
        return await self._artifacts(None, include_content)

    async def artifact(self, key: str) -> Artifact | None:
        """What was stored under that key, or None."""
        return next(iter(await self._artifacts(checks.key(key, "an artifact's key"), True)), None)

    async def _artifacts(self, only_key: str | None, with_content: bool) -> list[Artifact]:
        with self._not_found:
            kind, definition = await self._open()
            found = await artifacts.read(self._runtime, self.id, only_key, with_content)
            return [kind.artifact(each, definition) for each in found]

    async def children(self, limit: int = 50, *, cursor: str | None = None) -> Page[RunRow]:
        """The runs that this one has started, newest first, but for those that are deleted."""
        checks.count(limit, "limit", most=limits.PAGE)
        if cursor is not None and not re.fullmatch(r"[0-9]{1,15}", str(cursor)):
            raise InvalidCursor(f"{checks.shown(cursor)} is not the cursor of a list of children.")
        with self._not_found:
            await self._check_kind()
            before = None if cursor is None else int(cursor)
            return await finding.children(self._runtime, self.id, limit, before)

    async def _check_kind(self) -> None:
        if self.kind:
            await self._open()

    async def _control(self, action: runs.Control, if_visit: int | None) -> None:
        with self._not_found:
            await self._check_kind()
            await control.control(self._runtime, self.id, action, if_visit)

    async def cancel(self, *, if_visit: int | None = None) -> None:
        """End the run, interrupt its action and cancel its attached children.

        If a workflow has compensations, the step in flight finishes and they run before the end.
        """
        await self._control("cancel", if_visit)

    async def pause(self, *, if_visit: int | None = None) -> None:
        """Hold events, timers and the next action or step. One that has started still commits."""
        await self._control("pause", if_visit)

    async def resume(self, *, if_visit: int | None = None) -> None:
        """Let a paused run go on. Timers that came due meanwhile fire."""
        await self._control("resume", if_visit)

    async def retry(self, *, if_visit: int | None = None) -> None:
        """Run again what failed: an action, a step, unsuccessful branches or a compensation.

        In a workflow that has completed, that is the failed items of a settled `for_each`.
        """
        try:
            await self._control("retry", if_visit)
        except WrongStatus:
            if not await (await self._kind()).retry_ended(self._runtime, self.id, if_visit):
                raise

    async def delete(self, *, cascade: bool = False, if_visit: int | None = None) -> None:
        """Delete the run and its history. A live one is cancelled first, with no compensation.

        `cascade` also erases its descendants, and the jobs and undelivered events of them all.
        If that raises `PartlyDone`, repeat it.
        """
        if not cascade:
            return await self._control("delete", if_visit)
        from queuety_async.kernel.runs import erasing

        with self._not_found:
            await self._check_kind()
            return await erasing.erase(self._runtime, self.id, if_visit)

    async def fork(self, at_event: int | None = None, *, if_visit: int | None = None) -> str:
        """Start a copy of the run as it is, or of a machine as it was after an event.

        Returns the id of the copy, which has no history, mailbox, artifacts, key or family.
        """
        with self._not_found:
            return await (await self._kind()).fork(self._runtime, self.id, at_event, if_visit)

    async def export(self) -> bytes:
        """The whole run as a bundle, for `app.import_run` or the harness's `load`."""
        from queuety_async.kernel.runs import moving

        with self._not_found:
            await self._open()
            return await moving.export(self._runtime, self.id)
