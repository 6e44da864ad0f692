"""A run's status, with why it is not moving. Its tasks are explained as jobs are, by `stalls`."""

import asyncio
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import asdict, replace

from queuety_async.kernel.handlers.registry import code_for_definition
from queuety_async.kernel.runs import finding, listing, stalls, statuses
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, indexing, limits
from queuety_async.model.enums import RunKind, WaitReason
from queuety_async.model.errors import InvalidValue
from queuety_async.model.records import moment
from queuety_async.model.run_records import RunStatus, Wait
from queuety_async.model.table import Definition, targets_of
from queuety_async.store.operations import queues, runs, upkeep
from queuety_async.store.operations.runs import PlacedTask, Standing
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT

MOST_CHILDREN = 20
_MOST_REFS = 100


def for_event(name: str, sort: Literal["event", "signal"] = "event") -> Wait:
    return Wait(WaitReason.EVENT, f"the {sort} {name!r}", name)


def for_child(run_id: str | None) -> Wait:
    return Wait(WaitReason.CHILD, f"the run {run_id!r}" if run_id else "a child", run_id)


def _wanted_keys(runtime: Runtime, keys: Iterable[str] | None) -> bool | list[str]:
    if keys is None:
        return True
    wanted = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else None
    if wanted is None or not all(isinstance(key, str) for key in wanted):
        raise InvalidValue(f"keys must be a list of the state's keys, not {checks.shown(keys)}.")
    checks.count(len(wanted), "the number of keys", least=0, most=limits.TOP_LEVEL_KEYS)
    public = codec.public(dict.fromkeys(wanted))
    private = (key for kind in runtime.kinds.values() for key in kind.private_keys)
    return [codec.quoted(key) for key in (*public, *private)]


async def read(
    runtime: Runtime, run_id: str, kind: RunKind | None, keys: Iterable[str] | None
) -> RunStatus:
    wanted, shard = _wanted_keys(runtime, keys), runtime.shard_of_run(run_id)
    view, standing = await asyncio.gather(
        statuses.read_view(shard, run_id, wanted), _standing(shard, run_id)
    )
    definition = await statuses.definition_of(runtime, view, kind)
    status = await _status(runtime, view, definition, standing)
    if keys is not None and definition.index_by:
        for row in await finding.read_rows(runtime, [run_id]):
            status = replace(status, indexed=indexing.indexed_values(definition, row.parts))
    return status


async def of_view(runtime: Runtime, view: RunView) -> RunStatus:
    shard = runtime.shard_of_run(view.id)
    standing = None if view.has_ended else await _standing(shard, view.id)
    return await _status(runtime, view, await statuses.definition_of(runtime, view), standing)


async def describe(runtime: Runtime, run_id: str) -> str:
    """For a wait that ran out."""
    shard = runtime.shard_of_run(run_id)
    standing = await _standing(shard, run_id) or Standing(await statuses.read_view(shard, run_id))
    view = standing.view
    definition = await statuses.definition_of(runtime, view)
    status = statuses.to_run_row(runtime, view, definition).status
    summary = f"{definition.name} {run_id!r} is {status} {statuses.where(view, definition)}."
    awaited = " or ".join(wait.text for wait in await _waits(runtime, standing, definition))
    return f"{summary} It waits for {awaited}." if awaited else summary


async def _standing(shard: Shard, run_id: str) -> Standing | None:
    return await runs.standing(shard, run_id, MOST_CHILDREN)


def _moment_of(view: RunView) -> tuple[str, int, str]:
    return view.definition, view.visit, view.status


async def _status(
    runtime: Runtime, view: RunView, definition: Definition, standing: Standing | None
) -> RunStatus:
    if standing is None or _moment_of(standing.view) != _moment_of(view):
        # The run has moved on, so only its definition can say what it was waiting for.
        standing = Standing(view)
    kind, state = runtime.kinds[definition.kind], definition.by_name[view.state_name]
    contents = await kind.contents(runtime, view)
    events = state.collects or statuses.available_events(view, definition)
    done, total = standing.branches or (None, None)
    row = replace(statuses.to_run_row(runtime, view, definition), cursor=str(view.events))
    return RunStatus(
        **asdict(row),
        state=contents.state,
        available_events=[] if view.has_ended else list(events),
        waiting_for=await _waits(runtime, standing, definition),
        branches_done=done,
        branches_total=total,
        error_message=contents.error_message,
        retryable=view.has_ended
        and listing.can_go_on(definition, view.state_name, statuses.SHOWN_STATUS[view.status]),
    )


async def _waits(runtime: Runtime, standing: Standing, definition: Definition) -> list[Wait]:
    view = standing.view
    if view.has_ended:
        return []
    shard = runtime.shard_of_run(view.id)
    if view.status == "paused":
        return [Wait(WaitReason.RESUME, "a resume"), *_deadline(standing)]
    found = await asyncio.gather(*(_of_task(runtime, shard, definition, t) for t in standing.tasks))
    waits = list(dict.fromkeys(wait for wait in found if wait))
    waits += await runtime.kinds[definition.kind].awaited(runtime, standing, definition)
    if not waits and view.action_pending:
        return []
    timers = _timers(runtime, standing, definition) + _deadline(standing)
    now = moment(shard.clock_ms())
    overdue = any(timer.until and timer.until <= now for timer in timers)
    unfired = await stalls.of_timers(shard) if overdue and not standing.tasks else None
    return [*waits, *timers, *([unfired] if unfired else [])]


def _at(what: str, name: str | None, due_ms: int) -> Wait:
    until = moment(due_ms)
    return Wait(WaitReason.DEADLINE, f"{what} at {until:%Y-%m-%d %H:%M:%S}Z", name, until)


def _deadline(standing: Standing) -> list[Wait]:
    return [_at("its deadline", None, standing.deadline_ms)] if standing.deadline_ms else []


def _timers(runtime: Runtime, standing: Standing, definition: Definition) -> list[Wait]:
    """Reminders are left out, since they do not move the run."""
    kind, waits = runtime.kinds[definition.kind], []
    for timer in standing.timers:
        state = definition.by_name[timer.state or standing.view.state_name]
        for target in targets_of(state.timers[timer.number - 1].target)[:1]:
            waits.append(_at("a timer", kind.place(definition, target), timer.due))
    return waits


async def _of_task(
    runtime: Runtime, shard: Shard, definition: Definition, task: PlacedTask
) -> Wait | None:
    """Unlike a job, a run does not record which lane has its task, or whether it is claimed."""
    if task.place == "pending":
        code = set(code_for_definition(definition))
        for lane in sorted(await upkeep.all_lanes(shard)):
            may_hold = lane.queue == task.lane.queue and code.intersection(lane.needs)
            if may_hold and await _waits_in(shard, lane, task):
                task = replace(task, lane=lane)
                break
    wait = await stalls.of_task(runtime.store, shard, task, is_retry=True)
    if wait and wait.reason is WaitReason.PAUSED_QUEUE and task.place == "pending":
        # What had started before the pause goes on.
        lanes = (task.lane, task.lane.at(FRONT))
        if not any(await asyncio.gather(*(_waits_in(shard, lane, task) for lane in lanes))):
            return None
    return wait


async def _waits_in(shard: Shard, lane: str, task: PlacedTask) -> bool:
    """A long lane is not searched: a task that is not seen to be claimed is taken to be in it."""

    def has_task(refs: list[str]) -> bool:
        return task.ref in refs or any(task.family and ref.startswith(task.family) for ref in refs)

    found = await queues.read_lane(shard, lane, _MOST_REFS)
    is_long = found.waiting > _MOST_REFS
    return has_task(found.waiting_refs) or (is_long and not has_task(found.claimed_refs))
