"""The built-in action that ends a fan-out: gather its branches' results into the state."""

from collections.abc import Callable
from typing import Any

import msgspec

from queuety_async.model import codec
from queuety_async.model.data import updated
from queuety_async.model.errors import Permanent
from queuety_async.model.timeline import branch_id
from queuety_async.model.updates import REMOVE, Append, append
from queuety_async.store.operations.actions import ActionResult
from queuety_async.workflows import fan_out
from queuety_async.workflows.fan_out import Ended
from queuety_async.workflows.stage import Call, Stage, check_guardrail


class FanOutFailed(Permanent):
    pass


class _Branches:
    def __init__(self, stage: Stage, ended: dict[int, Ended]) -> None:
        self.stage = stage
        self.step = stage.step
        self.subjects = fan_out.subjects(stage.step, stage.data)
        self.ended = ended
        self.succeeded = {index: each for index, each in ended.items() if each.succeeded}
        self.failed = {index: each for index, each in ended.items() if not each.succeeded}

    def output(self, index: int) -> Any:
        return codec.decode(self.ended[index].note.json)

    def message(self, index: int) -> str:
        return str(self.output(index)["message"])

    def failure(self) -> FanOutFailed:
        index = next(reversed(self.failed))
        kind = self.step.type
        which = {"for_each": f"item {index}: ", "parallel": f"{self.subjects[index]}: "}.get(kind)
        return FanOutFailed(
            f"the step {self.step.name!r} failed, as {len(self.failed)} of its "
            f"{len(self.subjects)} branches did; {which or ''}{self.message(index)}"
        )

    def merged(self) -> dict[str, Any]:
        """In finishing order, so that the last writer wins and appends add up."""
        updates: dict[str, Any] = {}
        for index in self.succeeded:
            output = self.output(index)
            for key, items in output.pop("_appended", {}).items():
                earlier = updates.get(key, append())
                if isinstance(earlier, Append):
                    updates[key] = append(*earlier.items, *items)
                else:
                    base = {} if earlier is REMOVE else {key: earlier}
                    updates |= updated(base, {key: append(*items)})
            updates |= dict.fromkeys(output.pop("_removed", ()), REMOVE)
            updates |= output
        return updates

    def _entry(self, index: int, **outcome: Any) -> dict[str, Any]:
        job_id = branch_id(self.stage.run_id, self.ended[index].visit, index)
        return {"index": index, "item": self.subjects[index], **outcome, "job_id": job_id}

    def aggregate(self) -> dict[str, Any]:
        # Outputs stay as the JSON that they were stored as.
        results = {
            index: self._entry(index, output=msgspec.Raw(each.note.json))
            for index, each in self.succeeded.items()
        }
        summary = {
            "mode": self.step.mode,
            "quorum": self.step.quorum,
            "total": len(self.subjects),
            "succeeded": len(results),
            "failed": len(self.failed),
            "settled": len(self.ended),
            "winner": next(iter(results.values()), None),
            "results": [results[index] for index in sorted(results)],
            "failures": [
                self._entry(i, error_message=self.message(i)) for i in sorted(self.failed)
            ],
        }
        return {self.step.result_key or f"{self.step.name}_results": summary}

    def started(self) -> dict[str, Any]:
        run_ids = [self.output(index) for index in sorted(self.succeeded)]
        updates: dict[str, Any] = {self.step.result_key or "": run_ids}
        if group := self.step.group_key:
            groups = self.stage.data.get("_groups", {})
            updates["_groups"] = groups | {group: groups.get(group, []) + run_ids}
        return updates

    def states(self) -> dict[str, Any]:
        states = {self.subjects[index]: self.output(index) for index in sorted(self.succeeded)}
        if self.step.result_key:
            return {self.step.result_key: states}
        merged = {key: value for state in states.values() for key, value in state.items()}
        # What a child only inherited and handed back is still the signal's, not a step's.
        for key in self.stage.data.get("_open", ()):
            if key in merged and codec.same_json(merged[key], self.stage.state.get(key)):
                del merged[key]
        self.stage.check_untrusted(merged, "the awaited state")
        return merged


_GATHER: dict[str, Callable[[_Branches], dict[str, Any]]] = {
    "parallel": _Branches.merged,
    "for_each": _Branches.aggregate,
    "start_workflows": _Branches.started,
    "run_workflow": _Branches.states,
    "wait_for_workflows": _Branches.states,
}


async def _read(stage: Stage) -> _Branches:
    await stage.read()
    return _Branches(stage, await fan_out.outcomes(stage.runtime, stage.run_id, stage.data["_fan"]))


async def state_left_by_some(stage: Stage) -> dict[str, Any] | None:
    """The state with the results of a fan-out that was cut short. None if it has none."""
    branches = await _read(stage)
    if not branches.succeeded:
        return None
    return updated(stage.state, codec.public(_GATHER[stage.step.type](branches)))


async def join(stage: Stage) -> ActionResult | Call:
    step, branches = stage.step, await _read(stage)
    met = len(branches.succeeded) >= fan_out.needed(step, len(branches.subjects))
    cancelling = stage.loaded.cancelling
    if cancelling and not met:
        return stage.start_again()  # The kernel diverts the run from wherever it goes next.
    cost = sum(each.note.cost for each in branches.succeeded.values())
    if not met:
        check_guardrail(stage.definition, "max_cost_units", stage.spent("cost_units") + cost)
        if stage.is_retried:
            return stage.start_again()
        raise branches.failure()
    stage.shows_start = step.type == "wait_for_workflows"
    gathered = _GATHER[step.type](branches)
    if step.reducer and not cancelling:
        (aggregate,) = codec.decode(codec.unlimited_text(list(gathered.values())))
        state = stage.state_for_handler() | dict.fromkeys(gathered, aggregate)
        return Call(
            {"state": state, "aggregate": aggregate},
            lambda returned, own_cost: stage.done_with(returned, cost + own_cost, gathered),
        )
    starts = step.type in ("start_workflows", "run_workflow")
    return stage.done(gathered, cost=cost, started=len(branches.succeeded) if starts else 0)
