"""Show a workflow's definition as a graph of the user's steps, for diagrams."""

from msgspec.structs import replace

from queuety_async.model.enums import StateMachineStatus
from queuety_async.model.places import steps_of
from queuety_async.model.steps import Step
from queuety_async.model.table import Action, Definition, State, Timer, Transition


def _state(definition: Definition, step: Step, following: str) -> State:
    label = " / ".join(step.awaited) if step.type == "signal" else "done"
    transitions = [] if step.type == "delay" else [Transition(label, following)]
    timers = []
    if step.type == "repeat":
        transitions.append(Transition("repeat", step.target))
    elif step.duration_ms and (step.target or step.type == "delay"):
        timers.append(Timer(step.target or following, step.duration_ms))
    action = None
    if step.handlers:
        action = Action(", ".join(step.handlers), definition.queue, definition.priority, 0)
    return State(step.name, action=action, transitions=tuple(transitions), timers=tuple(timers))


def outline_of(definition: Definition) -> Definition:
    """The result is for showing, and cannot be run. Jumps by `_next_step` are not in it."""
    steps = steps_of(definition)
    names = [step.name for step in steps]
    end = "completed" if "completed" not in names else "(completed)"
    states = [_state(definition, s, n) for s, n in zip(steps, [*names[1:], end], strict=True)]
    states.append(State(end, StateMachineStatus.COMPLETED))
    return replace(definition, initial=names[0], states=tuple(states))
