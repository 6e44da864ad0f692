"""The way that one run took through its diagram, from its timeline."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from queuety_async import TimelineEvent
from queuety_async.model.table import Definition

Move: TypeAlias = tuple[str, str]

_MARKS = {
    **dict.fromkeys(("action_failed", "step_failed", "machine_failed"), "failed"),
    **dict.fromkeys(("action_completed", "step_completed", "machine_retried"), ""),
    "workflow_retried": "",
    "compensation_started": "compensating",
    "compensation_completed": "compensated",
    "compensation_failed": "compensation failed",
}


class Journey(NamedTuple):
    """`entered` gives the last event at which the run came into each state.

    `marks` says of some states that their work failed, or was compensated.
    """

    current: str
    entered: dict[str, int]
    moves: Counter[Move]
    marks: dict[str, str]


def follow(events: Iterable[TimelineEvent], definition: Definition) -> Journey:
    current, entered, moves, marks = "", dict[str, int](), Counter[Move](), dict[str, str]()
    is_unwinding = False
    for event in events:
        source, place = current, event.state_name
        if event.event == "transitioned":
            source, place = place, event.output["to"]
        elif event.event == "workflow_completed":
            place = definition.states[-1].name
        # A compensation is filed under the step that it undoes, but the run does not go there.
        is_unwinding |= event.event.startswith("compensation_")
        # A workflow's hooks belong to no step.
        if place and place != current and not is_unwinding:
            if source and event.event not in ("machine_migrated", "workflow_rewound"):
                moves[source, place] += 1
            current, entered[place], marks[place] = place, event.id, ""
        if event.event in _MARKS and event.index is None:
            marks[place] = _MARKS[event.event]
        elif event.event == "workflow_failed" and not is_unwinding:
            marks[current] = "failed"
    return Journey(current, entered, moves, marks)
