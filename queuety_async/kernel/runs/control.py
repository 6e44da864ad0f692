"""Cancel, pause, resume, retry, fork, delete and purge runs."""

from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs import listing, sending, statuses
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec
from queuety_async.model.checks import Duration
from queuety_async.model.errors import InvalidCursor, RunNotFound, WrongStatus
from queuety_async.model.table import Definition
from queuety_async.store.operations import runs
from queuety_async.store.operations.messages import ChartStart, Start
from queuety_async.store.operations.views import RunView

_NEEDS = {
    "cancel": "a live or retryable one can be cancelled",
    "pause": "a running or waiting one can be paused",
    "resume": "a paused one can be resumed",
    "retry": "one that failed in an action can be retried",
}


def checked_visit(if_visit: int | None) -> int | None:
    return None if if_visit is None else checks.count(if_visit, "if_visit")


def require_visit(view: RunView, definition: Definition, if_visit: int | None) -> None:
    if checked_visit(if_visit) not in (None, view.visit):
        raise WrongStatus(
            f"{definition.name} {view.id!r} is at visit {view.visit}, "
            f"{statuses.where(view, definition)}, and the call was for visit {if_visit}. "
            "Read its status again."
        )


async def control(
    runtime: Runtime, run_id: str, action: runs.Control, if_visit: int | None = None
) -> None:
    shard = runtime.shard_of_run(run_id)
    reply = await runs.control(shard, run_id, action, checked_visit(if_visit))
    if reply is None:
        raise RunNotFound(run_id)
    allowed, view = reply
    if not allowed:
        definition = await runtime.definition(shard, view.definition)
        require_visit(view, definition, if_visit)
        status = statuses.SHOWN_STATUS[view.status]
        raise WrongStatus(
            f"{definition.name} {run_id!r} is {status} {statuses.where(view, definition)}; "
            f"only {_NEEDS[action]}."
        )


async def fork(runtime: Runtime, run_id: str, at_event: int | None, if_visit: int | None) -> str:
    """Copy a machine. The copy has no history, mailbox, key or family; timers count from now."""
    shard = runtime.shard_of_run(run_id)
    view, present = await statuses.read_run(runtime, run_id, "machine")
    require_visit(view, present, if_visit)
    last = view.events
    event_id = last if at_event is None else checks.count(at_event, "at_event")
    if event_id > last:
        raise InvalidCursor(f"{run_id!r} has no event {event_id}; its last is {last}.")
    past = await (await History.at(runtime, run_id, event_id)).replayed()
    while past.emitting:
        # An action's result and its event are one step: between them, a copy would wait for ever.
        event_id += 1
        past = await (await History.at(runtime, run_id, event_id)).replayed()
    _, awaited = await statuses.read_awaited(shard, run_id, present)
    chart, leaves = past.chart, past.definition.tree.leaves(past.active)
    plan = Start(
        past.definition_id,
        past.state_name,
        [part for k, v in past.data.items() for part in (codec.quoted(k), codec.unlimited_text(v))],
        carrier=runtime.carrier(),
        open_keys=[codec.quoted(key) for key in past.open_keys & past.data.keys()],
        cause=past.cause,
        cause_payload=past.cause_payload,
        awaited=dict.fromkeys(awaited, True) or None,
        resting=past.resting and not chart,
        chart=ChartStart(leaves, chart.history or None, chart.causes or None) if chart else None,
    )
    return (await sending.start(runtime, past.definition, plan))[0]


async def purge(runtime: Runtime, wanted: listing.Filter, older_than: Duration) -> int:
    """Delete the matching runs that ended for good at least that long ago."""
    age_ms, deleted = checks.milliseconds(older_than, "older_than"), 0

    async def delete_if_old(view: RunView) -> bool:
        shard = runtime.shard_of_run(view.id)
        latest = shard.clock_ms() - age_ms
        if view.updated_ms > latest:
            return False
        reply = await runs.control(shard, view.id, "delete", ended_before_ms=latest)
        return bool(reply and reply[0])

    with Partly() as partly:
        async for page in listing.pages(
            runtime, lambda *place: wanted(*place) and not listing.can_go_on(*place)
        ):
            deleted += sum(await partly.gather(delete_if_old(view) for view, _ in page))
    return deleted
