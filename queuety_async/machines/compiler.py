"""Compile what a machine's builder was told into a checked `Definition`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from queuety_async.kernel.filled_jobs import filled
from queuety_async.kernel.handlers.handler import Handler
from queuety_async.kernel.instructions import Instruction, to_action
from queuety_async.machines import chart_checks
from queuety_async.model import checks
from queuety_async.model.conditions import states_named
from queuety_async.model.enums import Priority
from queuety_async.model.errors import DefinitionError
from queuety_async.model.policy import DEFAULT_QUEUE, Policy
from queuety_async.model.table import ALWAYS, Definition, State, Target, Transition, targets_of

_OF_ONE_STATE = ("action", "on", "always", "after", "at", "on_done", "on_exit")


@dataclass
class _Draft:
    """A state; or, before the first, what holds for all states."""

    state: State
    action: tuple[Handler, str] | None = None

    def set(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)


def _needs_a_chart(state: State) -> bool:
    return bool(
        state.parent
        or state.on_exit
        or any(timer.at for timer in state.timers)
        or any(each.job or each.event == ALWAYS for each in state.transitions)
    )


class Compiler:
    def __init__(self, name: str) -> None:
        self.name = name
        self.everywhere = self.current = _Draft(State(""))
        self.drafts: dict[str, _Draft] = {}
        self.settings: dict[str, Any] = {}
        self.is_chart = False

    def error(self, message: str) -> DefinitionError:
        return DefinitionError(f"machine {self.name!r}: {message}")

    def compile(self, instructions: Iterable[Instruction]) -> Definition:
        for method, *arguments in instructions:
            self.add(method, *arguments)
        if not self.drafts:
            raise self.error(
                "it has no states. Each call returns a new builder, so keep what .state() returns."
            )
        drafts = (self.everywhere, *self.drafts.values())
        self.is_chart = any(_needs_a_chart(draft.state) for draft in drafts)
        for draft in drafts:
            self.check(draft)
        declared = {name: draft.state for name, draft in self.drafts.items()}
        for mistake in chart_checks.nesting_mistakes(declared):
            raise self.error(mistake)
        first = next(name for name, state in declared.items() if not state.parent)
        initial = self.settings.get("initial", first)
        self.check_target(initial, "the initial state is")
        queue = self.settings.get("queue", DEFAULT_QUEUE)
        priority = self.settings.get("priority", Priority.NORMAL)
        defaults = Policy(queue, priority, self.settings.get("max_attempts"))
        acting = {name for draft in self.drafts.values() if draft.action for name in self.up(draft)}
        states = tuple(self.finish(draft, defaults, acting) for draft in self.drafts.values())
        definition = Definition(
            "machine", self.name, None, initial, states, queue, priority, is_chart=self.is_chart
        )
        self.check_deferred(states)
        for mistake in chart_checks.chart_mistakes(definition):
            raise self.error(mistake)
        return definition

    def add(self, method: str, value: Any, extra: Any = None) -> None:
        draft, state = self.current, self.current.state
        if method in ("on", "on_any", "after", "at") and extra is not None:
            value = replace(value, job=filled(extra, "enqueue=", {}))
        is_bare = state.terminal or state.history or (state.final and method != "on_exit")
        match method:
            case "state" if value.name in self.drafts:
                raise self.error(f"the state {value.name!r} is declared twice.")
            case "state":
                self.current = self.drafts[value.name] = _Draft(value)
            case "on_any":
                self.everywhere.set(transitions=(*self.everywhere.state.transitions, value))
            case _ if method in _OF_ONE_STATE and draft is self.everywhere:
                raise self.error(f".{method}() belongs to a state, so call .state() first.")
            case _ if method in (*_OF_ONE_STATE, "on_error", "defer") and is_bare:
                raise self.error(
                    f"the state {state.name!r} is {chart_checks.kind_of(state)}, so it takes no "
                    f".{method}()."
                )
            case "action" if draft.action:
                raise self.error(f"the state {state.name!r} has two actions; give each a state.")
            case "action":
                draft.action = (value, extra)
            case "on" | "always":
                draft.set(transitions=(*state.transitions, value))
            case "after" | "at":
                draft.set(timers=(*state.timers, value))
            case "on_error" | "on_done":
                draft.set(**{method: value})
            case "on_exit":
                draft.set(on_exit=(*state.on_exit, filled(value, "on_exit()", {})))
            case "defer":
                draft.set(defer=state.defer + value)
            case _:
                self.settings[method] = value

    def up(self, draft: _Draft) -> list[str]:
        """Its name, and those of the states that hold it."""
        parent = draft.state.parent
        return [draft.state.name, *(self.up(self.drafts[parent]) if parent else ())]

    def check_target(self, target: Target | None, source: str) -> None:
        for name in targets_of(target):
            if name not in self.drafts:
                raise self.error(
                    f"{source} {name!r}, which is not a state."
                    + (checks.near_match(name, self.drafts) or " Declare it with .state().")
                )

    def check(self, draft: _Draft) -> None:
        state, unguarded = draft.state, set[str]()
        where = f"in state {state.name!r}" if state.name else "in every state"
        for what, target in state.targets:
            self.check_target(target, f"{where}, {what} leads to")
        self.check_target(state.initial, f"{where}, initial= is")
        for each in state.transitions:
            self.check_target((*states_named(each.when or ("",)),), f"{where}, in_state() names")
            # During an action only interrupts are tried, so one may follow an unguarded twin.
            if each.event in unguarded and not (each.interrupt and (draft.action or self.is_chart)):
                warnings.warn(
                    f"machine {self.name!r}: {where}, a transition on {each.event or 'always'!r} "
                    "follows one with no guard, so it is never taken. Put the guarded ones first.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            if not (each.guard or each.when):
                unguarded.add(each.event)

    def check_deferred(self, states: tuple[State, ...]) -> None:
        taken = {each.event for state in states for each in state.transitions}
        for state in states:
            for event in state.defer:
                if event not in taken:
                    raise self.error(
                        f"the state {state.name!r} defers {event!r}, which no transition takes."
                        + checks.near_match(event, taken)
                    )

    def gets_payload(self, transition: Transition) -> bool:
        """In a chart, any state may be the next."""
        names = self.drafts if self.is_chart else targets_of(transition.target)
        return bool(transition.merge or transition.schema or not transition.blind) or any(
            (after.action and after.action[0].reads_payload)
            or any(each.event == ALWAYS and not each.blind for each in after.state.transitions)
            for after in map(self.drafts.__getitem__, names)
        )

    def with_blindness(self, transitions: list[Transition]) -> tuple[Transition, ...]:
        seen = {each.event for each in transitions if self.gets_payload(each)}
        return tuple(replace(each, blind=each.event not in seen) for each in transitions)

    def finish(self, draft: _Draft, defaults: Policy, acting: set[str]) -> State:
        """`acting` has the states that have an action, or hold one that has."""
        state = draft.state
        if state.terminal:
            return state
        if state.on_error and state.name not in acting:
            raise self.error(f"the state {state.name!r} has on_error but no action that can fail.")
        # What holds for all states goes to those at the top, from which the others inherit.
        shared = State("") if state.parent else self.everywhere.state
        # A state's own `defer` holds back an event that could otherwise be taken anywhere.
        anywhere = [t for t in shared.transitions if t.interrupt or t.event not in state.defer]
        # The state that deals with all failures would run again for its own, without end.
        on_error = None if shared.on_error == state.name else shared.on_error
        return replace(
            state,
            action=draft.action and to_action(*draft.action, defaults),
            transitions=self.with_blindness([*state.transitions, *anywhere]),
            on_error=(state.on_error or on_error) if state.name in acting else None,
            defer=tuple(dict.fromkeys(shared.defer + state.defer)),
        )
