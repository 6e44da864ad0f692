"""Open a step's branches, and read what became of them (`fans.lua`).

Each of `parallel`, `for_each`, and the steps that start or await workflows is a fan-out.
"""

import asyncio
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from queuety_async.kernel.handlers.handler import Handler
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.verdicts import find_handler
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, ids, notes
from queuety_async.model.errors import Permanent
from queuety_async.model.logs import log
from queuety_async.model.places import state_name
from queuety_async.model.policy import Policy
from queuety_async.model.steps import Step
from queuety_async.store.operations import runs
from queuety_async.store.operations.actions import ActionResult, Fan
from queuety_async.store.task_names import lane_of
from queuety_async.workflows import children
from queuety_async.workflows.stage import Stage, check_guardrail

_WINDOW = 1000
_READS_AT_ONCE = 500


class Ended(NamedTuple):
    """A branch's last outcome, and the visit in which it came."""

    note: notes.Branch
    visit: int

    @property
    def succeeded(self) -> bool:
        return self.note.status == "succeeded"


def subjects(step: Step, data: Mapping[str, Any]) -> list[Any]:
    """What there is a branch for: items, handlers or ids. The state is still while they run."""
    if step.type == "parallel":
        return list(step.handlers)
    if step.type == "run_workflow":
        return [data.get("_child")]
    if step.type == "wait_for_workflows":
        return _awaited_ids(step, data)
    items = data.get(step.key or "")
    if items is not None and not isinstance(items, list):
        raise Permanent(
            f"the step {step.name!r} fans out over {step.key!r}, which must be a list, "
            f"not {checks.shown(items)}."
        )
    return items or []


def _awaited_ids(step: Step, data: Mapping[str, Any]) -> list[str]:
    found: Any = list(step.awaited)
    if step.group_key:
        found = data.get("_groups", {}).get(step.group_key, [])
    elif step.key:
        found = data.get(step.key)
        found = [found] if isinstance(found, str) else found
    if not isinstance(found, list) or any(
        not isinstance(each, str) or ids.shard_of(each) is None for each in found
    ):
        hint = "" if step.key in data else checks.near_match(step.key or "", data)
        raise Permanent(
            f"the step {step.name!r} waits for the workflows in {step.key!r}, which must hold an "
            f"id or a list of ids.{hint}"
        )
    return list(dict.fromkeys(found))


def needed(step: Step, total: int) -> int:
    """How many branches must succeed."""
    return {"all": total, "settled": 0, "quorum": step.quorum or 1}.get(step.mode, 1)


def window(step: Step) -> int:
    """How many branches may be out at once."""
    return step.concurrency or _WINDOW


async def outcomes(runtime: Runtime, run_id: str, fan: Mapping[str, Any]) -> dict[int, Ended]:
    """By index, in the order in which the branches ended."""
    ended: dict[int, Ended] = {}
    # Between these events the fan-out was over, before its failures were retried.
    visit, gaps = fan["visit"], fan.get("gaps", ())
    async for at, note in (await History.open(runtime, run_id, fan["since"])).notes(live=False):
        if isinstance(note, notes.Branch) and note.status != "retrying":
            if not any(first <= at <= last for first, last in gaps):
                ended.pop(note.index, None)
                ended[note.index] = Ended(note, visit)
        elif isinstance(note.note if isinstance(note, notes.Quiet) else note, notes.Transitioned):
            visit += 1
    return ended


def branch_handler(stage: Stage, index: int) -> tuple[Handler, Policy] | None:
    """The user's code for a branch, and its policy. None if the branch is built in."""
    step = stage.step
    if not step.handlers:
        return None
    name = step.handlers[index if step.type == "parallel" else 0]
    handler = find_handler(stage.runtime, "action", name, stage.definition)
    return handler, step.policy.over(handler.policy) if step.policy else handler.policy


def branch_lane(stage: Stage, index: int) -> str:
    step = stage.step
    if not step.lanes:
        return lane_of(stage.definition.priority, stage.definition.queue)
    return lane_of(*step.lanes[index if step.type == "parallel" else 0])


async def _check(stage: Stage, found: list[Any]) -> None:
    step, total = stage.step, len(found)
    if needed(step, total) > total:
        raise Permanent(
            f"the step {step.name!r} needs {needed(step, total)} to succeed, and has only {total}."
        )
    if step.type == "for_each":
        check_guardrail(stage.definition, "max_for_each_items", total)
    elif step.type in ("start_workflows", "run_workflow"):
        started = stage.spent("started_workflows") + total
        check_guardrail(stage.definition, "max_started_workflows", started)
    elif step.type == "wait_for_workflows":
        for first in range(0, total, _READS_AT_ONCE):
            await asyncio.gather(
                *(_check_exists(stage, i) for i in found[first : first + _READS_AT_ONCE])
            )


async def _check_exists(stage: Stage, run_id: str) -> None:
    shard = stage.runtime.store.shard_of(run_id)
    if shard is None or not await runs.read(shard, run_id, with_state=False):
        raise Permanent(f"the step {stage.step.name!r} waits for {run_id!r}, which is unknown.")


async def open_fan(stage: Stage) -> ActionResult:
    """After a retry, only the branches that have not succeeded run."""
    await stage.read()
    step, stage.shows_start = stage.step, True
    found = subjects(step, stage.data)
    if step.type in ("for_each", "start_workflows") and step.key not in stage.state:
        hint = checks.near_match(step.key or "", stage.state).strip()
        log.warning("fan_out_over_missing_key", run_id=stage.run_id, key=step.key, hint=hint)
    await _check(stage, found)
    fan = stage.data.get("_fan") or {"since": stage.loaded.events, "visit": stage.loaded.visit}
    todo = range(len(found))
    private: dict[str, Any] = {"_fan": fan}
    spent = stage.spent("cost_units")
    if "_fan" in stage.data:
        ended = await outcomes(stage.runtime, stage.run_id, fan)
        spent += sum(each.note.cost for each in ended.values())
        fan["todo"] = [index for index in todo if not (index in ended and ended[index].succeeded)]
    indexes = fan.get("todo", todo)
    effects = None
    if step.type == "run_workflow":
        private["_child"], effects = await children.start_or_retry(stage)
    left = len(indexes)
    need = left if step.mode == "settled" else needed(step, len(found)) - (len(found) - left)
    result = stage.go(None, private)
    result.effects = effects
    result.fan = Fan(
        total=left,
        need=need,
        tolerate=left if step.mode == "settled" else left - need,
        window=window(step),
        lanes=[
            branch_lane(stage, index) for index in (indexes if step.type == "parallel" else [0])
        ],
        join=state_name(stage.index, "join"),
        allowance=stage.outline.guardrails.get("max_cost_units", math.inf) - spent,
        earlier=len(found) - left,
    )
    return result
