"""What a run's page says beside the status: how it is ending, its mail, and what can be done."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from queuety_async import Page, Queuety, Run, RunRow, RunStatus, TimelineEvent
from queuety_async.kernel.runs import finding, statuses
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model import codec
from queuety_async.model.places import step_at
from queuety_async.model.steps import Step
from queuety_async.model.table import Definition
from queuety_async.store.operations import workflows
from queuety_async.store.operations.views import RunView
from queuety_async.workflows import history
from queuety_async.workflows.status import data_of

_MOST_CHILDREN, _MOST_MAIL, _MOST_MAIL_NAMES = 6, 9, 200


class Summary(NamedTuple):
    """`mail` has how many of each event wait in the mailbox, as text."""

    status: str
    has_work: bool
    controls: set[str]
    step: Step | None
    mail: dict[str, str]
    children: Page[RunRow]


def _unwinding(view: RunView, definition: Definition) -> str | None:
    """A run that is only tidying up is stored as running."""
    if view.status != "running" or not definition.outline:
        return None
    if definition.by_name[view.state_name].unwinding:
        compensates = any(step.compensation for step in definition.outline.steps)
        return "compensating" if compensates else "ending"
    return "cancelling" if view.cancelling else None


async def with_unwinding(app: Queuety, rows: Page[RunRow]) -> Page[RunRow]:
    runtime = runtime_of(app)
    ids = [row.id for row in rows if (row.kind, row.status) == ("workflow", "running")]
    found = {
        view.id: _unwinding(view, await statuses.definition_of(runtime, view))
        for view in await finding.read_rows(runtime, ids)
    }
    return Page((replace(row, status=found.get(row.id) or row.status) for row in rows), rows.cursor)


async def _controls(app: Queuety, status: RunStatus, view: RunView, table: Definition) -> set[str]:
    """Those that would do something now. `control_run.lua` has the last word."""
    state, is_paused = table.by_name[view.state_name], view.status == "paused"
    can_cancel = (
        not view.has_ended or (status.retryable and view.status == "failed") or state.on_cancel
    )
    controls = {
        "send": status.available_events,
        "pause": not (view.has_ended or is_paused or view.cancelling),
        "resume": is_paused,
        "cancel": can_cancel and not (view.cancelling or state.unwinding),
        "retry": status.retryable,
        "fork": not state.terminal,
    }
    if status.kind == "workflow":
        data = await data_of(runtime_of(app), view)
        controls["fork"] = history.can_fork(view.state_name, data)
        controls["rewind"] = not history.has_compensated(data)
    return {name for name, applies in controls.items() if applies}


async def _mail(app: Queuety, run_id: str, names: Iterable[str]) -> dict[str, str]:
    wanted = list(dict.fromkeys(names))[:_MOST_MAIL_NAMES]
    found = await workflows.mail(runtime_of(app).shard_of_run(run_id), run_id, wanted, _MOST_MAIL)
    counts = Counter(envelope.event for envelope in found.envelopes)
    return {name: f"{count}{'+' * (name in found.unfinished)}" for name, count in counts.items()}


async def summarise(
    app: Queuety, run: Run, status: RunStatus, events: list[TimelineEvent]
) -> Summary:
    """The mailbox is read by name, so `events` tell of those that the definition does not."""
    runtime = runtime_of(app)
    keys = [*map(codec.quoted, history.UNWINDING_KEYS)]
    view = await statuses.read_view(runtime.shard_of_run(run.id), run.id, keys)
    table = await statuses.definition_of(runtime, view)
    names = [e.event_name or "" for e in reversed(events) if e.event.endswith("_received")]
    for state in table.states:
        names += (*state.collects, *state.defer, *table.events_by_state[state.name])
    controls, mail, children = await asyncio.gather(
        _controls(app, status, view, table), _mail(app, run.id, names), run.children(_MOST_CHILDREN)
    )
    step = step_at(table, view.state_name) if table.outline else None
    shown = _unwinding(view, table) or status.status
    return Summary(
        shown,
        view.action_pending or bool(view.acting),
        controls,
        step,
        mail,
        await with_unwinding(app, children),
    )
