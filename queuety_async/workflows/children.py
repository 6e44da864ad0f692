"""Start the workflows of `run_workflow` and `start_workflows`."""

import contextlib
from collections.abc import Mapping
from typing import Any

from queuety_async.kernel.runs import control, listing, statuses
from queuety_async.kernel.runs.envelopes import make_start
from queuety_async.model import codec
from queuety_async.model.errors import RunNotFound, WrongStatus
from queuety_async.model.table import read_definition
from queuety_async.store.operations.messages import Effect, Listener
from queuety_async.workflows.stage import Stage, check_guardrail, state_bytes


async def _start(stage: Stage, state: Mapping[str, Any]) -> Effect:
    child = read_definition(stage.step.child or "")
    if "max_state_bytes" in child.guardrails:
        check_guardrail(child, "max_state_bytes", state_bytes(state))
    stage.runtime.ensure_definition(stage.shard, child)
    plan = make_start(stage.runtime, child, state, None)
    plan.data += codec.quoted("_parent_step"), str(stage.index)
    plan.listener, plan.carrier = Listener(stage.run_id), stage.loaded.carrier or None
    return Effect("start", stage.shard.new_id(), plan)


async def start_for_item(stage: Stage, index: int, item: Any) -> Effect:
    step = stage.step
    inherited = stage.state.items() if step.inherit_state else ()
    state = {key: value for key, value in inherited if key not in (step.key, step.result_key)}
    own = item if isinstance(item, dict) else {step.payload_key: item}
    stage.check_untrusted({key: own[key] for key in own.keys() & state.keys()}, f"item {index}")
    state |= own
    return await _start(stage, state | {"start_item_index": index})


async def start_or_retry(stage: Stage) -> tuple[str, list[Effect] | None]:
    """A child that can go on is not started afresh, which would repeat its finished steps."""
    runtime, child_id = stage.runtime, stage.data.get("_child")
    with contextlib.suppress(RunNotFound):
        if child_id:
            view, definition = await statuses.read_run(runtime, child_id)
            status = statuses.SHOWN_STATUS[view.status]
            if view.status == "completed" or listing.can_go_on(definition, view.state_name, status):
                with contextlib.suppress(WrongStatus):
                    await control.control(runtime, child_id, "retry")
                return child_id, None
    effect = await _start(stage, stage.state)
    return effect.target, [effect]
