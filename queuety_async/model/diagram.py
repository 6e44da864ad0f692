"""Draw a definition from the table that the kernel runs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from queuety_async.model.table import Definition, FilledJob, State, Target, targets_of
from queuety_async.model.tree import ROOT


class Edge(NamedTuple):
    source: str
    target: str
    label: str


def _in_largest_unit(milliseconds: int) -> str:
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds % size == 0:
            return f"{milliseconds // size} {unit}"
    return f"{milliseconds / 1000:.10g} s"


def _edges_from(state: State) -> Iterator[tuple[Target | None, str]]:
    for each in state.transitions:
        guard = each.guard or each.label
        marks = (f" [{guard}]" if guard else "") + (" (interrupt)" if each.interrupt else "")
        yield each.target, (each.event or "always") + marks + _enqueues(each.job)
    for timer in state.timers:
        when = timer.key or _in_largest_unit(timer.after_ms or 0)
        yield timer.target, f"{'at' if timer.at else 'after'} {when}{_enqueues(timer.job)}"
    if state.on_error:
        yield state.on_error, "error"
    if state.on_done:
        yield state.on_done, "done"
    if state.history and state.initial:
        yield state.initial, "by default"


def _enqueues(job: FilledJob | None) -> str:
    return f" / {job.handler}" if job else ""


def edges(definition: Definition) -> list[Edge]:
    return [
        Edge(state.name, name, label)
        for state in definition.states
        for target, label in _edges_from(state)
        for name in targets_of(target or state.name)
    ]


def _escaped(text: str) -> str:
    """Mermaid's entity codes keep a name from being read as syntax or markup."""
    return re.sub(r"[^\w .,/()=!-]", lambda match: f"#{ord(match[0])};", text)


def _states_in(definition: Definition, parent: str, node: dict[str, str]) -> Iterator[str]:
    holder = definition.by_name.get(parent)
    inside = [state for state in definition.states if (state.parent or ROOT) == parent]
    children = definition.tree.children[parent]
    regions = children[1:] if holder and holder.parallel else []
    for state in inside:
        if state.name in regions:
            yield "--"
        detail = f" / {state.action.handler}" if state.action else ""
        detail = f" ({state.history} history)" if state.history else detail
        yield f'state "{_escaped(state.name + detail)}" as {node[state.name]}'
        if definition.tree.children[state.name]:
            yield f"state {node[state.name]} {{"
            yield from (f"    {line}" for line in _states_in(definition, state.name, node))
            yield "}"
    if not (holder and holder.parallel):
        first = (holder.initial or children[0]) if holder else definition.initial
        yield from (f"[*] --> {node[name]}" for name in targets_of(first))
    yield from (f"{node[state.name]} --> [*]" for state in inside if state.final)


def to_mermaid(definition: Definition) -> str:
    node = {state.name: f"s{number}" for number, state in enumerate(definition.states)}
    lines = ["stateDiagram-v2", *_states_in(definition, ROOT, node)]
    lines += (
        f"{node[e.source]} --> {node[e.target]}: {_escaped(e.label)}" for e in edges(definition)
    )
    lines += (f"{node[state.name]} --> [*]" for state in definition.states if state.terminal)
    return "\n    ".join(lines) + "\n"
