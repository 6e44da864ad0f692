"""Present the kernel's view of a run as the public records and errors."""

from collections.abc import Iterable

from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec, indexing, rejections
from queuety_async.model.enums import RejectReason, RunKind, StateMachineStatus
from queuety_async.model.errors import EventRejected, MachineNotFound, RunNotFound, WorkflowNotFound
from queuety_async.model.places import step_at
from queuety_async.model.records import MachineRow, MachineStatus, moment
from queuety_async.model.run_records import RunRow
from queuety_async.model.table import Definition
from queuety_async.store.operations import index, runs
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard

SHOWN_STATUS = {status.value: status for status in StateMachineStatus} | {
    "waiting": StateMachineStatus.WAITING_EVENT
}


async def read_view(shard: Shard, run_id: str, with_state: bool | list[str] = True) -> RunView:
    found = await runs.read(shard, run_id, with_state)
    if found is None:
        raise RunNotFound(run_id)
    return found[0]


class VisitOver(Exception):
    """The run has moved on or is gone, so its state is no longer the one that an action is for."""


async def read_state(shard: Shard, run_id: str, visit: int, keys: Iterable[str] | None) -> str:
    """For that visit's action: the JSON of the state, or of those of its `keys` that it has."""
    found = await runs.read(shard, run_id, keys is None or [*map(codec.quoted, keys)])
    view = found and found[0]
    if not (view and view.action_pending and visit in map(view.visit_of, view.acting)):
        raise VisitOver
    return view.data


class NotFoundAs:
    """A context in which `RunNotFound` becomes the error of the kind that a call is for."""

    def __init__(self, error: type[RunNotFound]) -> None:
        self._error = error

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if type(error) is RunNotFound:
            raise error.as_a(self._error) from None


AS_MACHINE, AS_WORKFLOW = NotFoundAs(MachineNotFound), NotFoundAs(WorkflowNotFound)


def wrong_kind(run_id: str, actual: RunKind, wanted: RunKind) -> RunNotFound:
    advice = f"{run_id!r} is a {actual}, not a {wanted}; use the {actual} calls, or get_run()."
    return RunNotFound(run_id, advice)


async def definition_of(runtime: Runtime, view: RunView, kind: RunKind | None = None) -> Definition:
    """With a `kind`, a run of the other one is not found."""
    definition = await runtime.definition(runtime.shard_of_run(view.id), view.definition)
    if kind is not None and kind != definition.kind:
        raise wrong_kind(view.id, definition.kind, kind)
    return definition


async def read_run(
    runtime: Runtime, run_id: str, kind: RunKind | None = None, with_state: bool = False
) -> tuple[RunView, Definition]:
    view = await read_view(runtime.shard_of_run(run_id), run_id, with_state)
    return view, await definition_of(runtime, view, kind)


async def machine_status(runtime: Runtime, view: RunView) -> MachineStatus:
    definition = await definition_of(runtime, view, "machine")
    if runtime.registry.can_judge:
        runtime.view_cache.add(view, definition)
    return to_status(view, definition)


async def read_awaited(
    shard: Shard, run_id: str, definition: Definition
) -> tuple[list[str], set[str]]:
    """The states that a machine has waited in, and all the events that it has waited for."""
    numbers, earlier = await runs.awaited(shard, run_id)
    # It may have been migrated since its definition was read.
    states = [name for name, number in definition.tree.numbers.items() if number in numbers]
    return states, {*earlier, *(e for state in states for e in definition.events_by_state[state])}


def error_message(view: RunView) -> str | None:
    return codec.decode(view.error)["message"] if view.error else None


def idempotency_key(view: RunView) -> str | None:
    return view.key.partition("\n")[2] or None


def started_ms(view: RunView) -> int:
    """A stamp may be just ahead of the clock."""
    return min(int(index.stamp_ms(view.stamp)), view.updated_ms)


def cursor_of(view: RunView) -> str:
    return view.stamp + view.id


def active_states(view: RunView, definition: Definition) -> list[str]:
    return definition.tree.leaves(view.active) if view.chart else [view.state_name]


def available_events(view: RunView, definition: Definition) -> list[str]:
    if view.has_ended:
        return []
    if view.chart:
        return definition.events_at(view.active)
    return list(definition.events_by_state[view.state_name])


def to_status(view: RunView, definition: Definition) -> MachineStatus:
    state, acting = definition.by_name[view.state_name], view.acting
    action = definition.by_name[acting[0]].action if acting else None
    return MachineStatus(
        view.id,
        definition.name,
        SHOWN_STATUS[view.status],
        view.state_name,
        codec.public_state(view.data),
        available_events(view, definition),
        definition.version,
        definition.hash,
        idempotency_key(view),
        error_message(view),
        action.handler if action else None,
        state.terminal,
        view.visit,
        str(view.events),
        view.parent or None,
        active_states(view, definition),
    )


def to_row(view: RunView, definition: Definition) -> MachineRow:
    updated = moment(view.updated_ms)
    return MachineRow(
        id=view.id,
        name=definition.name,
        status=SHOWN_STATUS[view.status],
        current_state=view.state_name,
        definition_version=definition.version,
        definition_hash=definition.hash,
        idempotency_key=idempotency_key(view),
        started_at=moment(started_ms(view)),
        updated_at=updated,
        completed_at=updated if view.status in ("completed", "cancelled") else None,
        failed_at=updated if view.status == "failed" else None,
        visit=view.visit,
        cursor=cursor_of(view),
        parent_id=view.parent or None,
        entered_at=moment(view.entered_ms),
        indexed=indexing.indexed_values(definition, view.parts),
        active_states=active_states(view, definition),
    )


def to_run_row(runtime: Runtime, view: RunView, definition: Definition) -> RunRow:
    kind, row = runtime.kinds[definition.kind], to_row(view, definition)
    return RunRow(
        id=view.id,
        kind=kind.name,
        name=row.name,
        status=kind.status(definition, view.state_name, row.status),
        current_state=kind.place(definition, view.state_name),
        definition_version=row.definition_version,
        definition_hash=row.definition_hash,
        idempotency_key=row.idempotency_key,
        parent_id=row.parent_id,
        started_at=row.started_at,
        entered_at=row.entered_at,
        updated_at=row.updated_at,
        visit=view.visit,
        cursor=row.cursor,
        indexed=row.indexed,
        active_states=[*filter(None, (kind.place(definition, at) for at in row.active_states))],
    )


def where(view: RunView, definition: Definition) -> str:
    """For messages, which speak of a workflow's steps and not of its generated states."""
    if definition.outline is None:
        leaves = active_states(view, definition)
        return f"in state{'s' * (len(leaves) > 1)} {', '.join(map(repr, leaves))}"
    step = step_at(definition, view.state_name)
    return f"at step {step.name!r}" if step else "at its end"


def rejection(
    view: RunView, definition: Definition, event: str, reason: RejectReason, detail: str
) -> EventRejected:
    available = available_events(view, definition)
    return EventRejected(
        f"{definition.name} {view.id!r} cannot take {event!r} {where(view, definition)}. "
        + rejections.explain(reason, detail, event, available),
        reason=reason,
        machine_id=view.id,
        event=event,
        current_state=view.state_name,
        available_events=available,
    )
