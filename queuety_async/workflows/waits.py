"""The built-in actions of steps that wait or loop: signals, timeouts and repeats."""

from queuety_async.kernel.handlers import Handler, label
from queuety_async.kernel.verdicts import LacksCode, ask_guard
from queuety_async.model import checks, codec
from queuety_async.model.errors import Permanent
from queuety_async.model.updates import Changes
from queuety_async.store import workflows
from queuety_async.store.actions import Result
from queuety_async.workflows import signals
from queuety_async.workflows.stage import Stage


class WaitTimedOut(Permanent):
    pass


async def _take_signals(stage: Stage, visit: int, before_ms: int | None) -> Result:
    step = stage.step
    seen, letters = await workflows.mail(stage.shard, stage.run_id, signals.accepted_signals(step))
    in_time = (each for each in letters if before_ms is None or each.at_ms < before_ms)
    taken = signals.satisfying(step, signals.matches(step, stage.state, visit, in_time))
    if not taken:
        return Result(Changes(), seen=seen, quiet=True)
    stage.shows_start = True
    result = stage.done(signals.updates_for(step, taken))
    result.consume = [each.cause for each in taken]
    result.carrier = max(taken, key=lambda each: each.cause).carrier or None
    return result


async def collect(stage: Stage) -> Result:
    key = stage.step.correlation_key
    if key is not None and key not in stage.state:
        raise Permanent(
            f"the step {stage.step.name!r} correlates on {key!r}, which the state lacks, so no "
            f"signal could ever match.{checks.near_match(key, stage.state)}"
        )
    return await _take_signals(stage, stage.loaded.visit, None)


async def time_out(stage: Stage) -> Result:
    step = stage.step
    if stage.is_retried:
        return stage.start_again()
    if step.type == "signal":
        # A signal that came in time counts, even if no worker had looked at it yet.
        result = await _take_signals(stage, stage.loaded.visit - 1, stage.loaded.entered_ms)
        if result.target:
            return result
    if step.target is None:
        seconds = (step.duration_ms or 0) / 1000
        raise WaitTimedOut(f"the step {step.name!r} timed out after waiting {seconds:g} s.")
    return stage.done({}, step.target)


async def wake(stage: Stage) -> Result:
    return stage.done({})


async def _holds(stage: Stage) -> bool:
    step, runtime = stage.step, stage.runtime
    if step.condition is None:
        return signals.same_json(stage.state.get(step.key or ""), codec.decode(step.expected))
    guard = runtime.registry.find("guard", step.condition, Handler)
    if guard is None:
        raise LacksCode([label("guard", step.condition)])
    offered = {
        "state": stage.state_for_handler(),
        "event": None,
        "event_payload": {},
        "payload": {},
    }
    return await ask_guard(runtime, guard, offered, stage.run_id, stage.loaded.visit)


async def repeat(stage: Stage) -> Result:
    step, stage.shows_start = stage.step, True
    if await _holds(stage) == step.until:
        return stage.done({})
    jumps = stage.data.get("_repeats", {})
    count = jumps.get(step.name, 0) + 1
    if step.max_iterations is not None and count > step.max_iterations:
        raise Permanent(f"the step {step.name!r} exceeded max_iterations={step.max_iterations}.")
    return stage.done({"_repeats": jumps | {step.name: count}}, step.target)
