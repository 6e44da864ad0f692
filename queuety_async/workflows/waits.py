"""The built-in actions of steps that wait or loop: signals, timeouts and repeats."""

from msgspec.structs import replace

from queuety_async.kernel.runs.verdicts import ask_guard, find_handler
from queuety_async.model import checks, codec
from queuety_async.model.enums import RejectReason
from queuety_async.model.errors import Permanent
from queuety_async.model.logs import log
from queuety_async.model.updates import Changes
from queuety_async.store.operations.actions import ActionResult, Consumed
from queuety_async.workflows import mail, signals
from queuety_async.workflows.stage import Stage


class WaitTimedOut(Permanent):
    pass


async def _take_signals(stage: Stage, visit: int, before_ms: int | None) -> ActionResult:
    step, run_id = stage.step, stage.run_id
    if step.correlation_key:
        await stage.read([step.correlation_key])
    index_by = stage.definition.index_by
    found = await mail.find(
        stage.shard, run_id, step, stage.data, visit, before_ms, stage.read, index_by
    )
    result = ActionResult(Changes(), seen=found.seen, quiet=True)
    if taken := signals.satisfying(step, found.by_name):
        stage.shows_start = True
        opened = signals.open_keys(step, stage.data, taken)
        private = {"_open": opened} if opened or "_open" in stage.data else {}
        result = stage.done(signals.updates_for(step, taken) | private)
        result.carrier = max(taken, key=lambda each: each.number).carrier or None
    consumed: list[Consumed] = [(each.number, None, "") for each in taken]
    for signal, (reason, detail) in found.rejected:
        is_protected = reason is RejectReason.PROTECTED_KEY
        why = {"protected": codec.decode(detail)} if is_protected else {"invalid": detail}
        log.warning("signal_rejected", run_id=run_id, signal=signal.name, **why)
        consumed.append((signal.number, reason, detail))
    result.consume = consumed or None
    return result


async def collect(stage: Stage) -> ActionResult:
    result = await _take_signals(stage, stage.loaded.visit, None)
    step, key = stage.step, stage.step.correlation_key
    if key is not None and key not in stage.state:
        await stage.read()
        raise Permanent(
            f"the step {step.name!r} correlates on {key!r}, which the state lacks, so no "
            f"signal could ever match.{checks.near_match(key, stage.state)}"
        )
    return result


async def time_out(stage: Stage) -> ActionResult:
    step = stage.step
    if stage.is_retried:
        return stage.start_again()
    consumed = None
    if step.type == "signal":
        # A signal that came in time counts, even if no worker had looked at it yet.
        result = await _take_signals(stage, stage.loaded.visit - 1, stage.loaded.entered_ms)
        if result.target:
            return result
        consumed = result.consume
    if step.target is None:
        seconds = (step.duration_ms or 0) / 1000
        raise WaitTimedOut(f"the step {step.name!r} timed out after waiting {seconds:g} s.")
    return replace(stage.done({}, step.target), consume=consumed)


async def wake(stage: Stage) -> ActionResult:
    return stage.done({})


async def _holds(stage: Stage) -> bool:
    step, runtime = stage.step, stage.runtime
    if step.condition is None:
        await stage.read([step.key or ""])
        return codec.same_json(stage.state.get(step.key or ""), codec.decode(step.expected))
    guard = find_handler(runtime, "guard", step.condition, stage.definition)
    if guard.reads_state:
        await stage.read()
    offered = {
        "state": stage.state_for_handler(),
        "event": None,
        "event_payload": {},
        "payload": {},
    }
    return await ask_guard(runtime, guard, offered, stage.run_id, stage.loaded.visit)


async def repeat(stage: Stage) -> ActionResult:
    step, stage.shows_start = stage.step, True
    if await _holds(stage) == step.until:
        return stage.done({})
    jumps = stage.data.get("_repeats", {})
    count = jumps.get(step.name, 0) + 1
    if step.max_iterations is not None and count > step.max_iterations:
        raise Permanent(f"the step {step.name!r} exceeded max_iterations={step.max_iterations}.")
    return stage.done({"_repeats": jumps | {step.name: count}}, step.target)
