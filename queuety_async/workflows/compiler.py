"""Compile a workflow's steps into the table that machines run on. This is pure.

Generated states have no transitions: their actions name the next state (`stage.py`). An action
with no handler is built in.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from queuety_async.kernel.handlers.handler import Handler
from queuety_async.kernel.handlers.registry import Registry
from queuety_async.kernel.instructions import Instruction, to_action
from queuety_async.model import checks
from queuety_async.model.enums import ENDED, Priority
from queuety_async.model.errors import DefinitionError
from queuety_async.model.places import FAN_OUTS, start_of, state_name
from queuety_async.model.policy import DEFAULT_ATTEMPTS, DEFAULT_QUEUE, Policy
from queuety_async.model.steps import Outline, Step
from queuety_async.model.table import Action, Definition, State, Timer
from queuety_async.workflows.signals import accepted_signals


def compile_workflow(
    name: str, instructions: Iterable[Instruction], registry: Registry
) -> Definition:
    steps: list[Step] = []
    settings: dict[str, Any] = {}
    guardrails: dict[str, int] = {}
    try:
        for method, value in instructions:
            if method == "step":
                steps.append(msgspec.json.decode(value, type=Step))
            elif method == "guardrail":
                guardrails.update([value])
            elif method != "compensation":
                settings[method] = value
            elif not steps or steps[-1].compensation:
                raise DefinitionError("compensate_with() must follow a step, and only once.")
            else:
                steps[-1] = replace(steps[-1], compensation=value)
        outline = Outline(
            _named_and_checked(steps),
            guardrails,
            settings.get("deadline_ms"),
            settings.get("on_cancel"),
            settings.get("on_deadline"),
            settings.get("compensate_on_failure", False),
        )
        _check_reachable(outline)
    except DefinitionError as error:
        raise DefinitionError(f"workflow {name!r}: {error}") from None
    queue = settings.get("queue", DEFAULT_QUEUE)
    priority = settings.get("priority", Priority.NORMAL)
    built_in = Action("", queue, priority, settings.get("max_attempts", DEFAULT_ATTEMPTS))
    states = _States(outline, built_in, registry)
    outline = replace(outline, steps=tuple(map(states.with_lanes, outline.steps)))
    initial, rows = start_of(outline.steps, 0), tuple(states.all())
    return Definition("workflow", name, None, initial, rows, queue, priority, outline=outline)


def _named_and_checked(steps: list[Step]) -> tuple[Step, ...]:
    if not steps:
        raise DefinitionError(
            "it has no steps. Each call returns a new builder, so keep what .then() returns."
        )
    named: dict[str, Step] = {}
    delays = 0
    for index, step in enumerate(steps):
        name = step.name or (f"delay_{delays}" if step.type == "delay" else str(index))
        delays += step.type == "delay"
        if name in named:
            raise DefinitionError(f"two steps are named {name!r}.")
        if step.type == "repeat" and step.target not in named:
            raise DefinitionError(
                f"the step {name!r} repeats from {step.target!r}, which is not an earlier step."
                + checks.near_match(step.target or "", named)
            )
        named[name] = replace(step, name=name)
    for name, step in named.items():
        if step.target is not None and step.target not in named:
            raise DefinitionError(
                f"on_timeout of the step {name!r} is {step.target!r}, which is not a step."
                + checks.near_match(step.target, named)
            )
    return tuple(named.values())


def _check_reachable(outline: Outline) -> None:
    """Refuse what can be seen never to happen."""
    if outline.on_deadline and not outline.deadline_ms:
        raise DefinitionError("on_deadline() needs must_complete_within().")
    groups = [s.group_key for s in outline.steps if s.type == "start_workflows" and s.group_key]
    most_items = outline.guardrails.get("max_for_each_items")
    for step in outline.steps:
        if step.group_key and step.group_key not in groups:
            raise DefinitionError(
                f"the step {step.name!r} waits for the group {step.group_key!r}, which no step "
                f"starts.{checks.near_match(step.group_key, groups)}"
            )
        if step.type == "for_each" and most_items and (step.quorum or 0) > most_items:
            raise DefinitionError(
                f"the step {step.name!r} can never meet its quorum of {step.quorum} within "
                f"max_for_each_items({most_items})."
            )


class _States:
    def __init__(self, outline: Outline, built_in: Action, registry: Registry) -> None:
        self.outline = outline
        self.built_in = built_in
        self.defaults = Policy(built_in.queue, built_in.priority, built_in.max_attempts)
        self.registry = registry
        self.compensates = any(step.compensation for step in outline.steps)
        self.tidies_on_cancel = self.compensates or outline.on_cancel is not None

    def action(self, handler: str | None, step: Step | None = None) -> Action:
        if handler is None:
            return self.built_in
        code = self.registry.find("action", handler, Handler)
        assert code
        action = to_action(code, step.payload if step else "{}", self.defaults)
        own = step.policy if step and step.policy else Policy()
        chosen = {k: getattr(own, k) for k in ("queue", "priority", "max_attempts")}
        return replace(action, **{k: v for k, v in chosen.items() if v is not None})

    def with_lanes(self, step: Step) -> Step:
        actions = (self.action(handler, step) for handler in step.handlers)
        lanes = tuple((action.priority, action.queue) for action in actions)
        return replace(step, lanes=lanes) if step.type in FAN_OUTS else step

    def all(self) -> Iterator[State]:
        for index, step in enumerate(self.outline.steps):
            yield from self.of_step(index, step)
        unwind, cancelled = state_name(None, "unwind"), state_name(None, "cancelled")
        yield State(unwind, action=self.built_in, unwinding=True)
        for role, then in (("on_cancel", cancelled), ("on_deadline", unwind)):
            if hook := getattr(self.outline, role):
                action = self.action(hook)
                yield State(state_name(None, role), action=action, on_error=then, unwinding=True)
        reopen = {}
        if self.compensates and self.outline.deadline_ms and not self.outline.compensate_on_failure:
            reopen["failed"] = state_name(None, "reopen")
            yield State(reopen["failed"], action=self.built_in, unwinding=True)
        for status in sorted(ENDED):
            yield State(state_name(None, status), status, on_cancel=reopen.get(status))

    def of_step(self, index: int, step: Step) -> Iterator[State]:
        exits = {
            "cancel": self.tidies_on_cancel,
            "deadline": self.outline.deadline_ms is not None,
            "error": self.outline.compensate_on_failure,
        }
        ways_out = {role: state_name(index, role) for role, used in exits.items() if used}

        def state(role: str, action: Action | None, **more: Any) -> State:
            return State(
                state_name(index, role),
                action=action,
                on_error=ways_out.get("error") if action else None,
                on_cancel=ways_out.get("cancel"),
                on_deadline=ways_out.get("deadline"),
                finishes_first=self.compensates,
                **more,
            )

        later = "wake" if step.type == "delay" else "timeout"
        timers = (Timer(state_name(index, later), step.duration_ms),) if step.duration_ms else ()
        action = self.action(step.handlers[0], step) if step.type == "single" else self.built_in
        yield state(
            "start",
            None if step.type == "delay" else action,
            timers=timers,
            collects=accepted_signals(step) if step.type == "signal" else (),
            require_visit=step.require_visit,
        )
        if timers:
            yield state(later, self.built_in)
        if step.type in FAN_OUTS:
            yield state("join", self.action(step.reducer), unskippable=True)
        if step.compensation and step.type == "single" and self.outline.guardrails:
            yield state("overrun", self.built_in)
        if step.compensation:
            yield State(
                state_name(index, "undo"), action=self.action(step.compensation), unwinding=True
            )
        yield from (State(name, action=self.built_in, unwinding=True) for name in ways_out.values())
