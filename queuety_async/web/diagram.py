"""A definition as a picture."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from queuety_async.model.diagram import edges
from queuety_async.model.table import Definition, State, targets_of
from queuety_async.web.formats import brief
from queuety_async.web.journey import Journey, Move
from queuety_async.web.layout import Box, Link, Size, arrange

# No state can have an empty name.
ANYWHERE = ""
LINE, MOST_ARROWS = 14, 200
_LONGEST, _MOST_LINES = 34, 5
# Text is monospaced, so its width is known without a browser.
_TITLE_CHARACTER, _SMALL_CHARACTER = 7.6, 6.4


class _State(NamedTuple):
    """`look` has the words that the style sheet goes by."""

    name: str
    parent: str | None = None
    terminal: str | None = None
    caption: str = ""
    look: tuple[str, ...] = ()


class Node(NamedTuple):
    name: str
    title: str
    lines: list[str]
    terminal: str | None
    look: tuple[str, ...]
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
    is_part: bool = False


def draw(definition: Definition, journey: Journey) -> tuple[Picture, Counter[Move]]:
    """The picture, and how often each of its arrows was taken."""
    labels, taken = _labels(definition), Counter[Move]()
    for (source, target), count in journey.moves.items():
        if source in definition.by_name and target in definition.by_name:
            shared = (source, target) not in labels and (ANYWHERE, target) in labels
            taken[ANYWHERE if shared else source, target] += count
    # A workflow's step can jump to any other, which no table shows.
    labels |= dict.fromkeys(sorted(taken.keys() - labels.keys()), ("jump",))
    states, tree = list(_states(definition)), definition.tree
    top = tree.path(targets_of(definition.initial)[0])[0]
    if is_part := len(labels) > MOST_ARROWS:
        centres = [name for name in journey.active if name in definition.by_name] or [top]
        labels = _nearest(labels, centres)
        near = {*centres, *(name for move in labels for name in move)}
        kept = {holder for name in near for holder in tree.path(name)}
        states = [state for state in states if state.name in kept]
        top = top if top in kept else states[0].name
    if any(source == ANYWHERE for source, _ in labels):
        states.append(_State(ANYWHERE, look=("anywhere",)))
    return _picture(tuple(states), top, tuple(labels.items()))._replace(is_part=is_part), taken


def _nearest(
    labels: dict[Move, tuple[str, ...]], centres: list[str]
) -> dict[Move, tuple[str, ...]]:
    """A huge graph is slow to lay out and no use to look at, so take the part around the run."""
    touching = defaultdict(list)
    for move in labels:
        for name in move:
            touching[name].append(move)
    reached, kept = [*centres], set[Move]()
    for name in reached:
        for move in touching.pop(name, ()):
            if len(kept) < MOST_ARROWS:
                kept.add(move)
                reached += move
    return {move: lines for move, lines in labels.items() if move in kept}


def _looks(definition: Definition, state: State) -> Iterator[str]:
    tree, parent = definition.tree, definition.by_name.get(state.parent or "")
    if tree.children[state.name]:
        yield "holder"
    if state.terminal or state.final:
        yield "final"
    if state.history:
        yield "history"
    elif parent and parent.parallel:
        yield "region"
    else:
        firsts = parent.initial or tree.children[parent.name][0] if parent else definition.initial
        if any(state.name in tree.path(first) for first in targets_of(firsts)):
            yield "initial"


def _states(definition: Definition) -> Iterator[_State]:
    """Each comes after the one that holds it, and so is drawn over it."""
    steps = definition.outline.steps if definition.outline else ()
    kinds = {step.name: step.type for step in steps if step.type != "single"}
    for state in sorted(definition.states, key=lambda each: len(definition.tree.path(each.name))):
        handler = state.action.handler if state.action else None
        kind = f"{state.history} history" if state.history else kinds.get(state.name)
        parts = ("parallel" if state.parallel else kind, handler if handler != state.name else None)
        caption, look = ": ".join(filter(None, parts)), tuple(_looks(definition, state))
        yield _State(state.name, state.parent, state.terminal, caption, look)


def _labels(definition: Definition) -> dict[Move, tuple[str, ...]]:
    """An `on_any` transition is drawn once, from a node of its own."""
    shared = max(
        (tuple(t for t in s.transitions if t.anywhere) for s in definition.states), key=len
    )
    states = [
        replace(state, transitions=tuple(t for t in state.transitions if not t.anywhere))
        for state in definition.states
    ]
    states.append(State(ANYWHERE, transitions=shared))
    labels = defaultdict[Move, tuple[str, ...]](tuple)
    for edge in edges(replace(definition, states=tuple(states))):
        # That one step follows another needs no word.
        is_plain = definition.outline and edge.label == "done"
        labels[edge.source, edge.target] += ("" if is_plain else edge.label,)
    return dict(labels)


def _shown(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]
    return [brief(line, _LONGEST) for line in lines if line]


def _columns(lines: list[str]) -> int:
    wide = ("W", "F")
    widths = (sum(1 + (unicodedata.east_asian_width(c) in wide) for c in line) for line in lines)
    return max(widths, default=0)


@lru_cache(maxsize=64)
def _picture(
    states: tuple[_State, ...], initial: str, moves: tuple[tuple[Move, tuple[str, ...]], ...]
) -> Picture:
    labels = {move: list(lines) for move, lines in moves}
    number = {state.name: place for place, state in enumerate(states)}
    titles = [brief(state.name or "any state", _LONGEST) for state in states]
    captions = [
        _shown(
            [state.caption] + [f"↻ {label}" for label in labels.get((state.name, state.name), ())]
        )
        for state in states
    ]
    sizes = [
        Size(
            max(64, _columns([title]) * _TITLE_CHARACTER, _columns(lines) * _SMALL_CHARACTER) + 30,
            (24 if "holder" in state.look else 32) + LINE * len(lines),
        )
        for state, title, lines in zip(states, titles, captions, strict=True)
    ]
    texts = {move: _shown(lines) for move, lines in labels.items() if move[0] != move[1]}
    links = [
        Link(
            number[a],
            number[b],
            Size(_columns(t) * _SMALL_CHARACTER + 8, LINE * len(t)) if t else None,
        )
        for (a, b), t in texts.items()
    ]
    parents = {number[state.name]: number[state.parent] for state in states if state.parent}
    placed = arrange(sizes, links, number[initial], parents)
    nodes = [
        Node(state.name, title, lines, state.terminal, state.look, box)
        for state, title, lines, box in zip(states, titles, captions, placed.nodes, strict=True)
    ]
    arrows = [
        Arrow(move, lines, "\n".join(labels[move]), box, path)
        for (move, lines), box, path in zip(texts.items(), placed.labels, placed.paths, strict=True)
    ]
    return Picture(placed.size, nodes, arrows)
