"""Name the states that a workflow compiles to, and say which step each belongs to."""

from functools import lru_cache
from typing import NamedTuple

from queuety_async.model.steps import Step
from queuety_async.model.table import Definition

FAN_OUTS = ("parallel", "for_each", "run_workflow", "start_workflows", "wait_for_workflows")


class Place(NamedTuple):
    """A step's states are "start", "join", "wake", "timeout", "overrun" and "undo", and the ways
    out of it: "cancel", "deadline" and "error". The others belong to the run as a whole.
    """

    step: int | None
    role: str


@lru_cache(maxsize=4096)
def place_of(state: str) -> Place:
    step, role = state.split(":")
    return Place(int(step) if step else None, role)


def state_name(step: int | None, role: str) -> str:
    return f"{'' if step is None else step}:{role}"


def start_of(steps: tuple[Step, ...], index: int) -> str:
    """The state in which a step begins; past the last step, the end."""
    return state_name(index, "start") if index < len(steps) else state_name(None, "completed")


def steps_of(definition: Definition) -> tuple[Step, ...]:
    assert definition.outline
    return definition.outline.steps


def step_at(definition: Definition, state: str) -> Step | None:
    index = place_of(state).step
    return None if index is None else steps_of(definition)[index]
