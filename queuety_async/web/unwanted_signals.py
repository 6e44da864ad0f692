"""Tell the sender of a signal when the wait that it is meant for will pass it over."""

from typing import Any

from queuety_async import Queuety
from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model import checks, codec
from queuety_async.model.places import step_at
from queuety_async.workflows import mail, signals
from queuety_async.workflows.status import data_of, keys_of_wait


async def why_unwanted(app: Queuety, run_id: str, signal: str, data: dict[str, Any]) -> str | None:
    """Why a workflow's present visit would not take this signal, if it would not."""
    runtime = runtime_of(app)
    view, definition = await statuses.read_run(runtime, run_id, "workflow")
    step, taken = step_at(definition, view.state_name), definition.by_name[view.state_name].collects
    if step is None or not taken:
        return f"{definition.name} waits for no signal {statuses.where(view, definition)}."
    wait, shard = f"the step {step.name!r}", runtime.shard_of_run(run_id)
    if signal not in taken:
        return f"{wait} waits for {checks.listed(step.awaited)}.{checks.near_match(signal, taken)}"
    keys = [*map(codec.quoted, keys_of_wait(step))]
    state = await data_of(runtime, await statuses.read_view(shard, run_id, keys))
    if not signals.fits(step, state, data):
        needed = (step.match_payload or {}) | codec.public(state)
        return f"{wait} needs data that has {codec.text(needed)}."
    earlier = (await mail.find(shard, run_id, step, state, view.visit)).by_name
    if signal in earlier or (earlier and step.mode == "any"):
        return f"an earlier signal has answered {wait}."
    return None
