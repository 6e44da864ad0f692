"""Draw a definition from the table that the kernel runs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from queuety_async.model.table import Definition, State


class Edge(NamedTuple):
    source: str
    target: str
    label: str


def _in_largest_unit(milliseconds: int) -> str:
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds % size == 0:
            return f"{milliseconds // size} {unit}"
    return f"{milliseconds / 1000:.10g} s"


def _edges_from(state: State) -> Iterator[tuple[str | None, str]]:
    for each in state.transitions:
        guard = each.guard or each.label
        marks = (f" [{guard}]" if guard else "") + (" (interrupt)" if each.interrupt else "")
        yield each.target, each.event + marks
    for timer in state.timers:
        duration = timer.key or _in_largest_unit(timer.after_ms or 0)
        yield timer.target, f"after {duration}" + (f" / {timer.job.handler}" if timer.job else "")
    if state.on_error:
        yield state.on_error, "error"


def edges(definition: Definition) -> list[Edge]:
    return [
        Edge(state.name, target or state.name, label)
        for state in definition.states
        for target, label in _edges_from(state)
    ]


def _escaped(text: str) -> str:
    """Mermaid's entity codes keep a name from being read as syntax or markup."""
    return re.sub(r"[^\w .,/()=!-]", lambda match: f"#{ord(match[0])};", text)


def to_mermaid(definition: Definition) -> str:
    node = {state.name: f"s{number}" for number, state in enumerate(definition.states)}
    lines = ["stateDiagram-v2"]
    for state in definition.states:
        action = f" / {state.action.handler}" if state.action else ""
        lines.append(f'state "{_escaped(state.name + action)}" as {node[state.name]}')
    lines.append(f"[*] --> {node[definition.initial]}")
    lines += (
        f"{node[e.source]} --> {node[e.target]}: {_escaped(e.label)}" for e in edges(definition)
    )
    lines += (f"{node[state.name]} --> [*]" for state in definition.states if state.terminal)
    return "\n    ".join(lines) + "\n"
