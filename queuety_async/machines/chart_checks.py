"""Refuse a chart whose nesting or targets make no sense, and say what to do about it."""

import itertools
from collections.abc import Iterator, Mapping

from queuety_async.model import checks, limits
from queuety_async.model.table import Definition, State, Target, targets_of
from queuety_async.model.tree import ROOT, Tree


def nesting_mistakes(states: Mapping[str, State]) -> Iterator[str]:
    """With none of these, the states form a tree."""
    for name, state in states.items():
        if state.parent is not None and state.parent not in states:
            advice = checks.near_match(state.parent, states) or " Declare it with .state()."
            yield f"the parent of {name!r} is {state.parent!r}, which is not a state.{advice}"
    for name, state in states.items():
        path = [name]
        while (parent := states[path[-1]].parent) is not None:
            if parent in path:
                cycle = " in ".join(map(repr, [*path[path.index(parent) :], parent]))
                yield f"the parents form a cycle: {cycle}. Remove one parent=."
            path.append(parent)
            if len(path) > limits.CHART_DEPTH:
                yield (
                    f"the state {name!r} is more than {limits.CHART_DEPTH} deep. Move the inner "
                    "states to a child machine."
                )
        yield from _misplaced(state, states.get(state.parent or ""))


def _misplaced(state: State, parent: State | None) -> Iterator[str]:
    subject = f"the state {state.name!r}"
    if parent is None:
        if state.history:
            yield f"{subject} is a history state. Give it the parent= that it is to remember."
    elif parent.terminal or parent.final or parent.history:
        yield f"{subject} is in {parent.name!r}, which is {kind_of(parent)} and holds no states."
    elif state.terminal:
        yield (
            f"{subject} ends the machine, so it takes no parent=. To finish only "
            f"{parent.name!r}, give it final=True in place of the status."
        )
    elif state.final and parent.parallel:
        yield f"{subject} is a region of {parent.name!r}. Give final=True to a state inside it."


def kind_of(state: State) -> str:
    return "terminal" if state.terminal else "final" if state.final else "a history state"


def chart_mistakes(definition: Definition) -> Iterator[str]:
    tree = definition.tree
    yield from _apart(definition, definition.initial, "the initial states are")
    for state in definition.states:
        subject = f"the state {state.name!r}"
        if state.parallel and not tree.children[state.name]:
            yield f"{subject} is parallel but has no regions. Declare some with parent=."
        if state.history and not tree.children[state.parent or ROOT]:
            yield f"{subject} has nothing to remember: {state.parent!r} holds no other state."
        if state.on_done and not _can_be_done(definition, state.name):
            yield (
                f"{subject} has on_done but is never done. Give it, or each of its regions, a "
                "child with final=True."
            )
        yield from _bad_initial(definition, state)
        for what, target in state.targets:
            yield from _apart(definition, target, f"in state {state.name!r}, {what} leads to")
    width, widest = max((_width(tree, top), top) for top in tree.children[ROOT])
    if width > limits.CHART_WIDTH:
        yield (
            f"the state {widest!r} can have {width} leaves active at once, and the limit is "
            f"{limits.CHART_WIDTH}. Run some of its regions as child machines."
        )


def _width(tree: Tree, name: str) -> int:
    widths = [_width(tree, child) for child in tree.children[name]] or [1]
    return sum(widths) if name in tree.parallel else max(widths)


def _can_be_done(definition: Definition, name: str) -> bool:
    children = definition.tree.children[name]
    if definition.by_name[name].parallel:
        return all(_can_be_done(definition, region) for region in children)
    return any(definition.by_name[child].final for child in children)


def _bad_initial(definition: Definition, state: State) -> Iterator[str]:
    owner = state.parent if state.history else state.name
    for name in state.initial:
        path, what = definition.tree.path(name), f"initial= of {state.name!r} is {name!r}"
        if owner not in path[:-1]:
            yield f"{what}, which is not inside {owner!r}. Name a state that is."
        if state.history and definition.by_name[name].history and path[-2] == owner:
            yield f"{what}, a history state of the same parent. Name an ordinary state."
    yield from _apart(definition, state.initial, f"initial= of {state.name!r} has")


def _apart(definition: Definition, target: Target | None, source: str) -> Iterator[str]:
    def extent(name: str) -> str:
        state = definition.by_name[name]
        return state.parent if state.history and state.parent else name

    for one, other in itertools.combinations(targets_of(target), 2):
        if not definition.tree.are_orthogonal(extent(one), extent(other)):
            yield (
                f"{source} {one!r} and {other!r}, which are not in different regions of a "
                "parallel state. Keep one of them."
            )
