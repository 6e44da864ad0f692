"""Derive the rows that Lua reads (`rows.lua`) from a definition.

A state's row has its name, as has a chart's root. Under "\\nevent" are the numbers of the leaves
that take that event, and under "\\n\\nevent" what must be known of it before its state is reached.
"""

from collections.abc import Iterator
from typing import Any

from queuety_async.model import codec
from queuety_async.model.table import (
    ALWAYS,
    Definition,
    FilledJob,
    State,
    Target,
    Timer,
    Transition,
    targets_of,
)
from queuety_async.model.tree import ROOT
from queuety_async.store.operations import jobs
from queuety_async.store.task_names import lane_of


def rows_of(definition: Definition) -> Iterator[tuple[str, Any]]:
    tree, takers = definition.tree, dict[str, list[int]]()
    for state in definition.states:
        yield state.name, _row(definition, state)
        for event in definition.events_by_state[state.name] if _is_leaf(definition, state) else ():
            takers.setdefault(event, []).append(tree.numbers[state.name])
    yield from ((f"\n{event}", numbers) for event, numbers in takers.items())
    yield from ((f"\n\n{event}", traits) for event, traits in _traits(definition).items())
    if definition.is_chart:
        yield ROOT, {"initial": targets_of(definition.initial)}


def _is_leaf(definition: Definition, state: State) -> bool:
    return not (state.history or definition.tree.children[state.name])


def _present(**fields: Any) -> dict[str, Any]:
    """Lua's cjson makes null truthy, so what is absent is left out."""
    return {name: it for name, it in fields.items() if it not in (None, False, {}, [], ())}


def _way(definition: Definition, source: State, target: Target | None) -> dict[str, Any]:
    """Where a transition leads. In a chart, also the `domain` whose inside it leaves."""
    if not definition.is_chart:
        return _present(target=target)
    tree, targets = definition.tree, targets_of(target)
    domain = tree.domain(source.name, targets)
    if not targets and source.parent in tree.parallel:
        domain = source.name
    way = _present(targets=targets, domain=domain or None)
    return way | {"source": source.name, "depth": len(tree.path(domain))}


def _candidate(
    definition: Definition, source: State, number: int, transition: Transition
) -> dict[str, Any]:
    merge = transition.merge
    only = (
        {} if isinstance(merge, bool) else {"only": dict.fromkeys(map(codec.quoted, merge), True)}
    )
    return (
        {"number": number}
        | only
        | _way(definition, source, transition.target)
        | _present(
            blind=transition.blind and definition.name,
            name=transition.name,
            when=transition.when,
            label=transition.label,
            python=transition.needs_code,
            schema=bool(transition.schema),
            overwrite={codec.quoted(key): True for key in transition.overwrite},
            append_to=transition.append_to and codec.quoted(transition.append_to),
            interrupt=transition.interrupt,
            guarded=definition.is_chart and bool(transition.guard or transition.when),
            anywhere=definition.is_chart and transition.anywhere,
            job=transition.job and _job(transition.job),
        )
    )


def _job(job: FilledJob) -> dict[str, Any]:
    before, after = jobs.spec_around_arguments(job.handler, job.queue, job.priority, job.policy)
    return {
        "lane": str(lane_of(job.priority, job.queue)),
        "arguments": [codec.quoted(k) for k in job.arguments if k != "machine_id"],
        "takes_id": "machine_id" in job.arguments,
        "before": before,
        "after": after,
    }


def _timer(definition: Definition, source: State, timer: Timer) -> dict[str, Any]:
    return _way(definition, source, timer.target) | _present(
        after_ms=timer.after_ms,
        key=timer.key and codec.quoted(timer.key),
        job=timer.job and _job(timer.job),
        interrupt=timer.interrupt,
        at=timer.at,
    )


def _needing_visit(definition: Definition, state: State) -> list[str]:
    """The events that it takes only with `if_visit`."""
    if state.require_visit:
        return list(state.collects)
    return [each.event for _, each in definition.inherited(state.name) if each.require_visit]


def _row(definition: Definition, state: State) -> dict[str, Any]:
    on: dict[str, list[dict[str, Any]]] = {}
    for number, transition in enumerate(state.transitions):
        on.setdefault(transition.event, []).append(
            _candidate(definition, state, number, transition)
        )
    action = state.action and {"lane": str(lane_of(state.action.priority, state.action.queue))}
    return {
        "number": definition.tree.numbers.get(state.name, 0),
        "on": on,
        "lane": str(lane_of(definition.priority, definition.queue)),
        **_present(
            terminal=state.terminal,
            history_ms=definition.history_ms,
            action=action,
            needs_visit=dict.fromkeys(_needing_visit(definition, state), True),
            defer={event: True for each in definition.chain(state.name) for event in each.defer},
            timers=[_timer(definition, state, timer) for timer in state.timers],
            on_end=[_job(job) for job in definition.on_end],
            index_by=[*map(codec.quoted, definition.index_by)],
        ),
        **(
            _of_chart(definition, state) if definition.is_chart else _of_flat(definition, state, on)
        ),
        **({} if definition.keep_ms is None else {"keep_ms": definition.keep_ms}),
    }


def _of_flat(
    definition: Definition, state: State, on: dict[str, list[dict[str, Any]]]
) -> dict[str, Any]:
    interrupts = {event: [each for each in on[event] if "interrupt" in each] for event in on}
    return _present(
        interrupts={event: some for event, some in interrupts.items() if some},
        anywhere={t.event: True for t in state.transitions if t.anywhere and not t.interrupt},
        on_error=state.on_error,
        generated=definition.outline is not None,
        collects=dict.fromkeys(state.collects, True),
        on_cancel=state.on_cancel,
        on_deadline=state.on_deadline,
        deadline_ms=state.on_deadline and definition.outline and definition.outline.deadline_ms,
        patient=state.finishes_first,
        unskippable=state.unskippable,
        unwinding=state.unwinding,
    )


def _of_chart(definition: Definition, state: State) -> dict[str, Any]:
    """See `configuration.lua`."""
    tree, name = definition.tree, state.name
    sources: dict[str, dict[str, list[int]]] = {}
    for source, each in definition.inherited(name) if _is_leaf(definition, state) else ():
        alike = [other for other in source.transitions if other.event == each.event]
        place = next(place for place, other in enumerate(alike, 1) if other is each)
        sources.setdefault(each.event, {}).setdefault(source.name, []).append(place)
    beside = [[tree.numbers[n] for n in tree.within(each)] for each in tree.regions_beside(name)]
    to_try = {event: list(by_source.items()) for event, by_source in sources.items()}
    return {"path": tree.path(name), "sources": to_try} | _present(
        eventful=state.final or ALWAYS in sources or any(s.timers for s in definition.chain(name)),
        regions=state.parallel and tree.children[name],
        initial=_initial(definition, state),
        history=state.history,
        histories=[s.name for s in definition.states if s.history and s.parent == name],
        final=state.final,
        on_done=state.on_done and _way(definition, state, state.on_done),
        on_error=state.action and _on_error(definition, state),
        on_exit=[_job(job) for job in state.on_exit],
        beside=state.action and [(numbers[0], numbers[-1]) for numbers in beside],
        moment_keys=sorted(definition.moment_keys),
    )


def _initial(definition: Definition, state: State) -> tuple[str, ...]:
    if state.initial or not state.history:
        return state.initial or (*definition.tree.children[state.name][:1],)
    parent = definition.by_name[state.parent or ROOT]
    # A parent that starts in its own history has no default to lend it.
    lent = tuple(each for each in parent.initial if definition.by_name[each].history is None)
    return lent or (definition.tree.children[parent.name][0],)


def _on_error(definition: Definition, state: State) -> dict[str, Any] | None:
    """An inherited one does not hold where it leads, which would run again without end."""
    path = set(definition.tree.path(state.name))
    for source in definition.chain(state.name):
        is_inside = source is not state and path.intersection(targets_of(source.on_error))
        if source.on_error and not is_inside:
            return _way(definition, source, source.on_error)
    return None


def _traits(definition: Definition) -> dict[str, dict[str, bool]]:
    """By event: whether any state has a `schema` for it, and whether every one `needs_visit`."""
    validated, strict, lenient = set[str](), set[str](), set[str]()
    for state in definition.states:
        validated.update(each.event for each in state.transitions if each.schema)
        needing = _needing_visit(definition, state)
        strict.update(needing)
        lenient.update({*definition.events_by_state[state.name], *state.collects} - set(needing))
    return {
        event: _present(schema=event in validated, needs_visit=event in strict - lenient)
        for event in validated | strict - lenient
    }
