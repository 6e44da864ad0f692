"""A definition as a picture, and the way that one run took through it."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from queuety_async import TimelineEvent
from queuety_async.machines.diagram import edges
from queuety_async.model.table import Definition, State
from queuety_async.web.layout import Box, Link, Size, arrange

Move: TypeAlias = tuple[str, str]

# No state can have an empty name.
ANYWHERE = ""
LINE = 15
_LONGEST, _MOST_LINES = 34, 5
# Text is monospaced, so its width is known without a browser.
_TITLE_CHARACTER, _SMALL_CHARACTER = 7.6, 6.4


class Node(NamedTuple):
    name: str
    title: str
    lines: list[str]
    terminal: str | None
    box: Box


class Arrow(NamedTuple):
    move: Move
    lines: list[str]
    full: str
    box: Box
    path: str


class Picture(NamedTuple):
    size: Size
    nodes: list[Node]
    arrows: list[Arrow]


class Journey(NamedTuple):
    """`entered` gives the last event at which the run came into each state."""

    current: str
    entered: dict[str, int]
    moves: Counter[Move]


def follow(events: Iterable[TimelineEvent]) -> Journey:
    current, entered, moves = "", dict[str, int](), Counter[Move]()
    for event in events:
        place = event.output["to"] if event.event == "transitioned" else event.state_name
        if place != current:
            entered[place] = event.id
            source = event.state_name if event.event == "transitioned" else current
            if source and event.event != "machine_migrated":
                moves[source, place] += 1
            current = place
    return Journey(current, entered, moves)


def draw(definition: Definition, moves: Counter[Move]) -> tuple[Picture, Counter[Move]]:
    """The picture, and how often each of its arrows was taken."""
    declared, taken = _labels(definition), Counter[Move]()
    for (source, target), count in moves.items():
        if source in definition.by_name and target in definition.by_name:
            shared = (source, target) not in declared and (ANYWHERE, target) in declared
            taken[ANYWHERE if shared else source, target] += count
    # A workflow's step can jump to any other, which no table shows.
    return _picture(definition, tuple(sorted(taken.keys() - declared.keys()))), taken


@lru_cache(maxsize=64)
def _labels(definition: Definition) -> dict[Move, list[str]]:
    """An `on_any` transition is drawn once, from a node of its own."""
    shared = {t: None for state in definition.states for t in state.transitions if t.anywhere}
    states = [
        replace(state, transitions=tuple(t for t in state.transitions if not t.anywhere))
        for state in definition.states
    ]
    states.append(State(ANYWHERE, transitions=tuple(shared)))
    labels = defaultdict(list)
    for edge in edges(replace(definition, states=tuple(states))):
        labels[edge.source, edge.target].append(edge.label)
    return dict(labels)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _shown(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]
    return [_short(line) for line in lines if line]


def _columns(lines: list[str]) -> int:
    wide = ("W", "F")
    widths = (sum(1 + (unicodedata.east_asian_width(c) in wide) for c in line) for line in lines)
    return max(widths, default=0)


@lru_cache(maxsize=64)
def _picture(definition: Definition, jumps: tuple[Move, ...]) -> Picture:
    labels = _labels(definition) | {move: ["jump"] for move in jumps}
    states = list(definition.states)
    if any(source == ANYWHERE for source, _ in labels):
        states.append(State(ANYWHERE))
    number = {state.name: place for place, state in enumerate(states)}
    titles = [_short(state.name or "any state") for state in states]
    captions = [
        _shown(
            [state.action.handler + "()" if state.action else ""]
            + [f"↻ {label}" for label in labels.get((state.name, state.name), ())]
        )
        for state in states
    ]
    sizes = [
        Size(
            max(64, _columns([title]) * _TITLE_CHARACTER, _columns(lines) * _SMALL_CHARACTER) + 30,
            34 + LINE * len(lines),
        )
        for title, lines in zip(titles, captions, strict=True)
    ]
    texts = {move: _shown(lines) for move, lines in labels.items() if move[0] != move[1]}
    links = [
        Link(number[a], number[b], Size(_columns(t) * _SMALL_CHARACTER + 8, LINE * len(t)))
        for (a, b), t in texts.items()
    ]
    placed = arrange(sizes, links, number[definition.initial])
    nodes = [
        Node(state.name, title, lines, state.terminal, box)
        for state, title, lines, box in zip(states, titles, captions, placed.nodes, strict=True)
    ]
    arrows = [
        Arrow(move, lines, "\n".join(labels[move]), box, path)
        for (move, lines), box, path in zip(texts.items(), placed.labels, placed.paths, strict=True)
    ]
    return Picture(placed.size, nodes, arrows)
