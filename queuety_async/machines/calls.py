"""The app's calls for declaring, driving and inspecting machines."""

from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, TypeVar, Unpack, cast, overload

from queuety_async.kernel.handlers.handler import Kind
from queuety_async.kernel.runs import listing, sending, statuses, waiting
from queuety_async.kernel.runs.calls import find_runs
from queuety_async.kernel.runs.envelopes import make_envelope
from queuety_async.kernel.runs.run import Run
from queuety_async.kernel.runs.search import RunFilters
from queuety_async.kernel.runs.statuses import AS_MACHINE
from queuety_async.kernel.runtime import Calls
from queuety_async.machines.builder import MachineBuilder
from queuety_async.machines.kind import MACHINES
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.enums import StateMachineStatus
from queuety_async.model.errors import DefinitionError, NotFound, RunNotFound
from queuety_async.model.policy import HandlerOptions
from queuety_async.model.records import (
    Artifact,
    Chunk,
    LeafCount,
    MachineCount,
    MachineRow,
    MachineStatus,
    MachineTrace,
    Page,
    Receipt,
    TimelineEvent,
)
from queuety_async.model.table import Definition

Source = TypeVar("Source", bound=Callable[..., Any])


class MachineCalls(Calls):
    """Each call on one machine is that of a `Run`, for which a workflow's id is unknown.

    Those that return a `MachineStatus` leave out what explains it, which costs more reads.
    """

    def _machine(self, machine_id: str) -> Run:
        return Run(self._runtime, machine_id, "machine")

    def machine(self, name: str) -> MachineBuilder:
        """Begin to declare a machine."""
        return MachineBuilder(self._runtime, checks.name(name, "a machine's name", DefinitionError))

    def _declare(self, kind: Kind, source: Any, name: str | None, options: Any) -> Any:
        def declare(handler: Source) -> Source:
            self._runtime.registry.declare(kind, handler, name, options)
            return handler

        return declare if source is None else declare(source)

    @overload
    def action(self, handler: Source, /, *, name: str | None = None) -> Source: ...
    @overload
    def action(
        self, /, *, name: str | None = None, **config: Unpack[HandlerOptions]
    ) -> Callable[[Source], Source]: ...

    def action(
        self, handler: Any = None, /, *, name: str | None = None, **config: Unpack[HandlerOptions]
    ) -> Any:
        """Register an action or step, under another name or with a config."""
        return self._declare("action", handler, name, config)

    @overload
    def guard(self, handler: Source, /, *, name: str | None = None) -> Source: ...
    @overload
    def guard(self, /, *, name: str | None = None) -> Callable[[Source], Source]: ...

    def guard(self, handler: Any = None, /, *, name: str | None = None) -> Any:
        """Register a guard, perhaps under another name."""
        return self._declare("guard", handler, name, {})

    @overload
    def update(self, handler: Source, /, *, name: str | None = None) -> Source: ...
    @overload
    def update(self, /, *, name: str | None = None) -> Callable[[Source], Source]: ...

    def update(self, handler: Any = None, /, *, name: str | None = None) -> Any:
        """Register a function for a transition's `update=`, perhaps under another name."""
        return self._declare("update", handler, name, {})

    async def machine_event(
        self,
        machine_id: str,
        event: str,
        payload: Any = None,
        *,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> Receipt:
        """Send an event. Raises `EventRejected` or `MachineNotFound`."""
        envelope = make_envelope(self._runtime, event, payload, event_id, if_visit)
        with AS_MACHINE:
            return await sending.send(self._runtime, machine_id, envelope)

    async def machine_call(
        self,
        machine_id: str,
        event: str,
        payload: Any = None,
        timeout: Duration | None = None,
        *,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> MachineStatus:
        """Send an event, and return the status from when the machine next waited or ended."""
        envelope = make_envelope(self._runtime, event, payload, event_id, if_visit)
        with AS_MACHINE:
            return await waiting.call(
                self._runtime, machine_id, MACHINES, envelope, timeout, statuses.machine_status
            )

    async def machine_wait(
        self, machine_id: str, state: str | None = None, timeout: Duration | None = None
    ) -> MachineStatus:
        """Wait until the machine has ended, or is in or has passed through `state`."""
        with AS_MACHINE:
            view = await waiting.wait(self._runtime, machine_id, "machine", state, timeout)
            return await statuses.machine_status(self._runtime, view)

    def machine_watch(
        self,
        machine_id: str,
        after: str | None = None,
        kinds: Iterable[str] | None = None,
        *,
        with_state: bool = True,
    ) -> AsyncGenerator[TimelineEvent | Chunk]:
        """The machine's events and chunks after a cursor, then live until it ends."""
        return self._machine(machine_id).watch(after, kinds, with_state=with_state)

    async def machine_status(self, machine_id: str) -> MachineStatus | None:
        """None for an unknown id."""
        try:
            view = await statuses.read_view(self._runtime.shard_of_run(machine_id), machine_id)
            return await statuses.machine_status(self._runtime, view)
        except RunNotFound:
            return None

    async def machine_definition(self, machine_id: str) -> Definition:
        """The definition that the machine is pinned to."""
        return await self._machine(machine_id).definition()

    async def list_machines(
        self,
        limit: int = 50,
        status: StateMachineStatus | str | None = None,
        *,
        name: str | None = None,
        cursor: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> Page[MachineRow]:
        """Newest first."""
        page = await find_runs(self._runtime, "machine", name, status, filters, limit, cursor)
        return Page((statuses.to_row(*listed) for listed in page), page.cursor)

    async def machine_counts(self) -> list[MachineCount]:
        """The number of machines for each definition, state and status."""
        return await listing.counts(self._runtime, "machine")

    async def leaf_counts(self) -> list[LeafCount]:
        """The number of live machines in each state that holds no other, in every region."""
        return await listing.leaf_counts(self._runtime)

    async def machine_timeline(
        self, machine_id: str, limit: int = 100, offset: int = 0, *, with_state: bool = True
    ) -> list[TimelineEvent]:
        """A page of the machine's events, oldest first."""
        return await self._machine(machine_id).timeline(limit, offset, with_state=with_state)

    async def machine_trace(self, machine_id: str, *, with_state: bool = True) -> MachineTrace:
        """The machine's whole history, in one bundle."""
        return cast(MachineTrace, await self._machine(machine_id).trace(with_state=with_state))

    async def machine_state_at(self, machine_id: str, event_id: int) -> dict[str, Any] | None:
        """None if the machine has no such event."""
        try:
            return await self._machine(machine_id).state_at(event_id)
        except RunNotFound:
            raise
        except NotFound:
            return None

    async def machine_artifact(self, machine_id: str, key: str) -> Artifact | None:
        """What the machine stored under that key, or None."""
        return await self._machine(machine_id).artifact(key)

    async def machine_artifacts(
        self, machine_id: str, include_content: bool = False
    ) -> list[Artifact]:
        """All that the machine has stored beside its state."""
        return await self._machine(machine_id).artifacts(include_content)
