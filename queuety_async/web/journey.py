"""The way that one run took through its diagram, from its timeline."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from queuety_async import TimelineEvent
from queuety_async.model.table import Definition, targets_of

Move: TypeAlias = tuple[str, str]

_MARKS = {
    **dict.fromkeys(("action_failed", "step_failed"), "failed"),
    **dict.fromkeys(("action_completed", "step_completed"), ""),
    "compensation_started": "compensating",
    "compensation_completed": "compensated",
    "compensation_failed": "compensation failed",
}


@dataclass
class Journey:
    """`entered` gives the last event at which the run came into each state.

    `marks` says of some states that their work failed, or was compensated.
    """

    active: list[str] = field(default_factory=list)
    entered: dict[str, int] = field(default_factory=dict)
    moves: Counter[Move] = field(default_factory=Counter)
    marks: dict[str, str] = field(default_factory=dict)

    def enter(self, names: Iterable[str], event: TimelineEvent) -> None:
        for name in names:
            self.entered[name], self.marks[name] = event.id, ""

    def mark(self, event: TimelineEvent) -> None:
        if event.event in _MARKS and event.index is None:
            self.marks[event.state_name] = _MARKS[event.event]


def follow(events: Iterable[TimelineEvent], definition: Definition) -> Journey:
    """For a workflow or a flat machine, which is in one place at a time."""
    journey, current, is_unwinding = Journey(), "", False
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
                journey.moves[source, place] += 1
            journey.active = [current := place]
            journey.enter([place], event)
        journey.mark(event)
        if event.event == "workflow_failed" and not is_unwinding:
            journey.marks[current] = "failed"
    return journey


def follow_chart(events: list[TimelineEvent], definition: Definition, active: list[str]) -> Journey:
    """`active` has the states that are active after the last event."""
    journey = Journey(active, dict.fromkeys(active, events[0].id))
    for event in events:
        journey.mark(event)
        if event.event != "transitioned" or not event.output.get("entered"):
            continue
        source, target, entered = (event.output[key] for key in ("from", "to", "entered"))
        journey.entered = dict.fromkeys(event.output["exited"], events[0].id) | journey.entered
        journey.enter(entered, event)
        # The timeline names only the first of several targets.
        declared = definition.by_name[source].targets if source in definition.by_name else []
        several = (t for _, t in declared if t and t[0] == target and {*t} <= {*entered})
        journey.moves.update((source, each) for each in targets_of(next(several, target)))
    return journey
