"""Wait for a run to reach a state or status, or to come to rest after one event."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs import standing, statuses
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.kinds import Kind
from queuety_async.kernel.runs.wait_limit import WaitLimit
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, notes
from queuety_async.model.checks import Duration
from queuety_async.model.enums import Outcome, RejectReason, RunKind
from queuety_async.model.errors import EventRejected, InvalidValue, RunNotFound
from queuety_async.store.operations import runs, workflows
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.views import ChartView, RunView
from queuety_async.store.shard import Shard
from queuety_async.store.transport.hints import Subscription

Status = TypeVar("Status")

_AT_REST = ("waiting", "completed", "failed", "cancelled")


def _wait_limit(runtime: Runtime, run_id: str, timeout: Duration | None) -> WaitLimit:
    shard = runtime.shard_of_run(run_id)
    return WaitLimit(timeout, shard, partial(standing.describe, runtime, run_id))


async def _look(
    shard: Shard, run_id: str, wanted: str, with_state: bool = True
) -> tuple[RunView, bool]:
    found = await runs.read(shard, run_id, with_state, wanted)
    if found is None:
        raise RunNotFound(run_id)
    return found


async def wait(
    runtime: Runtime, run_id: str, kind: RunKind, state: str | None, timeout: Duration | None
) -> RunView:
    """Until the run has ended, or is in or has passed through `state`."""
    shard = runtime.shard_of_run(run_id)
    wanted = runs.THE_END if state is None else checks.name(state, "the state to wait for")
    with shard.hints.listen(run_id) as subscription:
        async with _wait_limit(runtime, run_id, timeout) as wait_limit:
            view, over = await _look(shard, run_id, wanted)
            definition = await statuses.definition_of(runtime, view, kind)
            if state is not None and state not in definition.by_name:
                raise InvalidValue(
                    f"{definition.name} {run_id!r} has no state {state!r} to wait for."
                    f"{checks.near_match(state, definition.by_name)}"
                )
            wait_limit.looked()
            while not over:
                since, passed, must_look = view.events, False, False
                for change in await subscription.changes():
                    if change.wanted == wanted and change.events > since:
                        if change.view:
                            return change.view
                        passed = True
                    must_look |= change.wanted is None
                if must_look and not passed:
                    view, over = await _look(shard, run_id, wanted)
                    moved = not over and state is not None and view.events > since
                    passed = moved and await _has_entered(runtime, run_id, wanted, since)
                if passed:
                    return await statuses.read_view(shard, run_id)
            return view


async def until(
    runtime: Runtime,
    run_id: str,
    is_over: Callable[[RunView], Awaitable[bool]],
    wait_limit: WaitLimit,
) -> RunView:
    """Until the run has ended, or is seen in a way that `is_over` accepts."""
    shard = runtime.shard_of_run(run_id)
    with shard.hints.listen(run_id) as subscription:
        while True:
            view, _ = await _look(shard, run_id, runs.ANY_CHANGE, with_state=False)
            if view.has_ended or await is_over(view):
                whole = await statuses.read_view(shard, run_id)
                if view.has_ended or whole.rev == view.rev or await is_over(whole):
                    return whole
            wait_limit.looked()
            await subscription.changes()


async def wait_for_status(
    runtime: Runtime, run_id: str, kind: Kind, status: object, timeout: Duration | None
) -> RunView:
    wanted = checks.choice(status, kind.statuses, "status")

    async def has_status(view: RunView) -> bool:
        definition = await statuses.definition_of(runtime, view, kind.name)
        return (
            kind.status(definition, view.state_name, statuses.SHOWN_STATUS[view.status]) is wanted
        )

    async with _wait_limit(runtime, run_id, timeout) as wait_limit:
        return await until(runtime, run_id, has_status, wait_limit)


async def _has_entered(runtime: Runtime, run_id: str, state: str, since: int) -> bool:
    """For a hint that was lost."""
    async for _, note in (await History.open(runtime, run_id, since)).notes(live=False):
        taken = notes.unwrapped(note)
        if isinstance(taken, notes.Transitioned) and state in taken.entered:
            return True
    return False


async def call(
    runtime: Runtime,
    run_id: str,
    kind: Kind,
    envelope: Envelope,
    timeout: Duration | None,
    present: Callable[[Runtime, RunView], Awaitable[Status]],
) -> Status:
    shard = runtime.shard_of_run(run_id)
    async with _wait_limit(runtime, run_id, timeout) as limit:
        envelope.awaited = kind.name == "machine" and limit.is_ample
        with shard.hints.listen(run_id) as subscription:
            receipt = await kind.send(runtime, run_id, envelope)
            sent = f"{run_id!r} has accepted the event {envelope.event!r}"
            advice = f"{sent}, so wait for the {kind.name} instead of sending it again"
            try:
                with Partly(advice, done=True):
                    number, view = int(receipt.cursor), None
                    if envelope.awaited and receipt.outcome is Outcome.APPLIED:
                        view = await _told_of_rest(shard, run_id, subscription, number)
                    if view is None:
                        view = await kind.at_rest_after(runtime, run_id, envelope, number, limit)
                    return await present(runtime, view)
            except RunNotFound:
                raise RunNotFound(run_id, f"{sent}, and has since been deleted.") from None


async def _told_of_rest(
    shard: Shard, run_id: str, subscription: Subscription, number: int
) -> RunView | None:
    """The run as it first came to rest after the event `number`, unless only its timeline knows."""
    while True:
        for change in await subscription.changes():
            if change.wanted is None or not change.events:
                return None
            if change.wanted == runs.REST and change.events > number:
                view = change.view or await statuses.read_view(shard, run_id)
                return view if view.events == change.events and not view.chart else None


async def rejection_at(
    runtime: Runtime, run_id: str, event_id: int, note: notes.Rejected
) -> EventRejected:
    view = await _view_at(runtime, run_id, event_id, None)
    definition = await statuses.definition_of(runtime, view)
    return statuses.rejection(view, definition, note.event, RejectReason(note.reason), note.detail)


class _Consequences:
    """Follow a chart's notes from a transition on, to see which actions came of it."""

    def __init__(self) -> None:
        self.states = set[str]()
        self.is_its_step = True

    def are_over(self, note: notes.Note) -> bool:
        if isinstance(note, notes.Settled):
            self.states.intersection_update(note.acting)
            self.is_its_step = False
            return not self.states
        if isinstance(note, notes.InState):
            move = note.note.move if isinstance(note.note, notes.Transitioned) else None
            if move:
                self.is_its_step |= bool(self.states & {note.state, *move.exited, *move.stopped})
                self.states.update(move.entered if self.is_its_step else ())
            elif isinstance(note.note, notes.Completed) and note.state in self.states:
                self.is_its_step = True
        return False


async def at_rest_after_transition(
    runtime: Runtime, run_id: str, number: int, wait_limit: WaitLimit
) -> RunView:
    """The run as it was when it first waited or ended, after the envelope's transition.

    A chart need not wait for its other regions: only for the actions that came of this envelope.
    """
    history, applied = await History.open(runtime, run_id, number), False
    if number <= history.location.dropped and not await workflows.is_kept(
        history.shard, run_id, number
    ):
        # A repeat, whose first answer is no longer known.
        return await statuses.read_view(history.shard, run_id)
    entered_ms, consequences = history.location.view.entered_ms, _Consequences()
    wait_limit.looked()
    async with aclosing(history.notes(live=True)) as following:
        async for event_id, noted in following:
            note = notes.unwrapped(noted)
            if isinstance(note, notes.Rejected) and note.envelope == number:
                raise await rejection_at(runtime, run_id, event_id, note)
            if isinstance(note, notes.Transitioned):
                applied |= note.envelope == number
                entered_ms = history.noted_ms if note.target else entered_ms
            rest = note if isinstance(note, notes.StatusChanged) else None
            if applied and (consequences.are_over(noted) or (rest and rest.change in _AT_REST)):
                view = await _view_at(runtime, run_id, event_id, rest)
                then_ms = history.noted_ms
                past = replace(view, entered_ms=min(entered_ms, then_ms), updated_ms=then_ms)
                return view if view.rev else past
    # It failed with the event still in its mailbox, where a retry will find it.
    return await statuses.read_view(history.shard, run_id)


async def _view_at(
    runtime: Runtime, run_id: str, event_id: int, rest: notes.StatusChanged | None
) -> RunView:
    """A view of the past has no `rev`, so that a verdict which rests on it does not count."""
    view = await statuses.read_view(runtime.shard_of_run(run_id), run_id)
    if view.events == event_id:
        return view
    past = await (await History.open(runtime, run_id, event_id)).replayed()
    view = replace(
        view, definition=past.definition_id, state_name=past.state_name, visit=past.visit
    )
    view = replace(view, parts=[codec.unlimited_text(past.data)], events=event_id, rev=0)
    entered_ms = dict.fromkeys(past.active, view.entered_ms)
    chart = past.chart
    view.chart = ChartView(chart.visits, entered_ms, [*chart.causes]) if chart else None
    if view.chart and view.chart.acting:
        view = replace(view, status="running", error="", action_pending=True)
    if rest:
        view = replace(view, status=rest.change, error=rest.error, action_pending=False)
    return view
