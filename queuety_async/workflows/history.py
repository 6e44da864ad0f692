"""A workflow's trace, its state after a step, and going back to one."""

from typing import Any

import msgspec

from queuety_async.kernel.runs import control, inspection, sending, statuses
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec
from queuety_async.model.errors import InvalidValue, WrongStatus
from queuety_async.model.places import place_of, start_of, steps_of
from queuety_async.model.records import TimelineEvent
from queuety_async.model.table import Definition
from queuety_async.model.updates import REMOVE, to_changes
from queuety_async.model.workflow_records import (
    TracedStep,
    TracedWorkflow,
    WorkflowEvent,
    WorkflowTrace,
)
from queuety_async.store.operations import runs
from queuety_async.store.operations.messages import Start
from queuety_async.workflows import fan_out
from queuety_async.workflows.events import to_workflow_event
from queuety_async.workflows.signals import accepted_signals
from queuety_async.workflows.status import data_of, to_row, to_state

UNWINDING_KEYS = ("_ending", "_undo", "_undone")


async def shown(event: TimelineEvent, definition: Definition, pages: Pages) -> WorkflowEvent:
    fields = {
        f: await pages.whole(getattr(event, f)) for f in ("state_before", "state_after", "output")
    }
    if event.event == "action_started":
        fields["input"] = event.input | {"state": fields["state_before"]}
    return to_workflow_event(msgspec.structs.replace(event, **fields), definition)


def step_index(definition: Definition, step: int | str) -> int:
    names = [each.name for each in steps_of(definition)]
    if isinstance(step, str) and step in names:
        return names.index(step)
    if isinstance(step, int) and 0 <= step < len(names):
        return step
    raise InvalidValue(
        f"the workflow {definition.name!r} has no step {checks.shown(step)}; give a name, or an "
        f"index below {len(names)}.{checks.near_match(str(step), names)}"
    )


async def _completion(
    runtime: Runtime, run_id: str, definition: Definition, index: int, at_event: int | None = None
) -> int:
    """The id of the step's latest completion, or of the one at `at_event`; 0 if there is none."""
    latest, history = 0, await History.open(runtime, run_id, (at_event or 1) - 1)
    async for item in history.items(limit=at_event and 1, with_state=False):
        if isinstance(item, TimelineEvent) and place_of(item.state_name).step == index:
            completed = to_workflow_event(item, definition).event == "step_completed"
            latest = item.id if completed and at_event in (None, item.id) else latest
    return latest


async def _data_at(runtime: Runtime, run_id: str, event_id: int) -> dict[str, Any]:
    """All of the run's state, private keys too."""
    return (await (await History.open(runtime, run_id, event_id)).replayed()).data


async def state_after(runtime: Runtime, run_id: str, step: int | str) -> dict[str, Any] | None:
    """After the step's latest completion."""
    _, definition = await statuses.read_run(runtime, run_id, "workflow")
    completed = await _completion(runtime, run_id, definition, step_index(definition, step))
    if not completed:
        return None
    state = codec.public(await _data_at(runtime, run_id, completed))
    return dict(await Pages(runtime.shard_of_run(run_id), run_id).whole(state))


def has_compensated(data: dict[str, Any]) -> bool:
    """Or is about to. It goes by `UNWINDING_KEYS` of the state."""
    owing = data.get("_undo") and data.get("_ending", {}).get("compensate")
    return bool(owing or data.get("_undone"))


def can_fork(state: str, data: dict[str, Any]) -> bool:
    return place_of(state).step is not None and "_ending" not in data


async def rewind(
    runtime: Runtime, run_id: str, step: int | str, at_event: int | None, if_visit: int | None
) -> None:
    at_event = None if at_event is None else checks.count(at_event, "at_event")
    _, definition = await statuses.read_run(runtime, run_id, "workflow")
    index = step_index(definition, step)
    if not (completed := await _completion(runtime, run_id, definition, index, at_event)):
        when = f" at event {at_event}" if at_event else ""
        when += ", in the history that it keeps" if definition.history_ms else ""
        raise WrongStatus(f"the workflow {run_id!r} has not completed the step {step!r}{when}.")
    past = await _data_at(runtime, run_id, completed)
    await _go_back(runtime, run_id, definition, index + 1, past, if_visit)


async def retry_settled(runtime: Runtime, run_id: str, if_visit: int | None) -> bool:
    """Open again the first settled `for_each` of a completed run that has failures, if any has."""
    view, definition = await statuses.read_run(runtime, run_id, "workflow")
    control.require_visit(view, definition, if_visit)
    for index, step in enumerate(steps_of(definition) if view.status == "completed" else ()):
        completed = step.mode == "settled" and await _completion(runtime, run_id, definition, index)
        if not completed:
            continue
        past = await _data_at(runtime, run_id, completed - 1)
        if fan := past.get("_fan"):
            await History.at(runtime, run_id, fan["since"])  # Unless `keep_history` has dropped it.
            fan["gaps"] = [*fan.get("gaps", ()), [completed, view.events]]
            ended = await fan_out.outcomes(runtime, run_id, fan)
            if not all(each.succeeded for each in ended.values()):
                await _go_back(runtime, run_id, definition, index, past, view.visit)
                return True
    return False


async def _go_back(
    runtime: Runtime,
    run_id: str,
    definition: Definition,
    index: int,
    past: dict[str, Any],
    if_visit: int | None,
) -> None:
    """Start the step at `index` with this state."""
    shard, target = runtime.shard_of_run(run_id), start_of(steps_of(definition), index)
    while True:
        view = await statuses.read_view(shard, run_id)
        control.require_visit(view, definition, if_visit)
        present = codec.decode(view.data)
        if has_compensated(present):
            raise WrongStatus(f"the workflow {run_id!r} has compensated its steps; start it anew.")
        changes = to_changes(dict.fromkeys(present.keys() - past.keys(), REMOVE) | past)
        passed = steps_of(definition)[index : place_of(view.state_name).step]
        stale = [
            name for each in passed if each.type == "signal" for name in accepted_signals(each)
        ]
        if await runs.rewind(shard, run_id, view.rev, target, changes, stale):
            return


async def fork(runtime: Runtime, run_id: str, at_event: int | None, if_visit: int | None) -> str:
    view, definition = await statuses.read_run(runtime, run_id, "workflow", with_state=True)
    if at_event is not None:
        raise InvalidValue("a workflow forks as it is now; rewind the copy to go back.")
    control.require_visit(view, definition, if_visit)
    place, data = place_of(view.state_name), await data_of(runtime, view)
    if place.step is None or not can_fork(view.state_name, data):
        raise WrongStatus(f"the workflow {view.id!r} is at no step, so it cannot be forked.")
    # What is owed for the finished steps stays with the original, so that it is paid once.
    own = {k: v for k, v in data.items() if k not in ("_fan", "_child", "_parent_step", "_undo")}
    state = start_of(steps_of(definition), place.step)
    plan = Start(definition.id, state, to_changes(own).assign, carrier=runtime.carrier())
    return (await sending.start(runtime, definition, plan))[0]


async def trace(runtime: Runtime, run_id: str, with_state: bool) -> WorkflowTrace:
    view, definition = await statuses.read_run(runtime, run_id, "workflow", with_state=True)
    whole = await inspection.trace(runtime, view.id, with_state)
    pages = Pages(runtime.shard_of_run(view.id), view.id)
    events = [await shown(event, definition, pages) for event in whole.events]
    by_step: dict[int, list[Any]] = {}
    for event in events:
        if event.step_index is not None:
            by_step.setdefault(event.step_index, []).append(event)
    steps, now = steps_of(definition), await to_state(runtime, view)
    by_id = {event.job_id: event for event in reversed(events)}
    awaited = now.waiting_for if now.wait_type == "workflow" else None
    return WorkflowTrace(
        workflow=TracedWorkflow(
            **msgspec.structs.asdict(to_row(view, definition)),
            state=now.state,
            definition={"name": definition.name, **codec.decode(codec.text(definition.outline))},
            error_message=now.error_message,
        ),
        steps=[
            TracedStep(index, steps[index].name, steps[index].type, own, inspection.latest(own))
            for index, own in by_step.items()
        ],
        events=events,
        jobs=[
            msgspec.structs.replace(
                job, state_name=first.state_name, handler=first.handler, queue=first.queue or ""
            )
            for job in whole.jobs
            if (first := by_id[job.id]).handler
        ],
        logs=[line | {"handler": by_id[line["job_id"]].handler} for line in whole.logs],
        artifacts=whole.artifacts,
        chunks=whole.chunks,
        signals=[
            {"name": event.event_name, "data": event.input, "created_at": event.created_at}
            for event in events
            if event.event == "signal_received"
        ],
        wait_dependencies=[
            {"step_index": now.current_step, "workflow_id": other} for other in awaited or ()
        ],
    )
