"""The transition table that machines and workflows compile to.

A definition is stored once, under its hash. Python reads the whole of it; Lua reads one row at
a time (see `store/operations/definitions.py`), so an event costs the same in a graph of any size.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import msgspec

from queuety_async.model import codec
from queuety_async.model.enums import Priority, RunKind, StateMachineStatus
from queuety_async.model.merging import Merge
from queuety_async.model.policy import Policy
from queuety_async.model.steps import Outline
from queuety_async.model.tree import ROOT, Tree

ID_LENGTH = 16
# The event of a transition that needs none.
ALWAYS = ""

# Several states are in different regions.
Target: TypeAlias = str | tuple[str, ...]


def targets_of(target: Target | None) -> tuple[str, ...]:
    return () if target is None else (target,) if isinstance(target, str) else target


class FilledJob(msgspec.Struct, frozen=True):
    """A job that the library enqueues, with its `arguments` filled by name."""

    handler: str
    queue: str
    priority: Priority
    arguments: tuple[str, ...]
    policy: Policy | None


class Transition(msgspec.Struct, frozen=True, omit_defaults=True):
    """`guard`, `schema` and `update` name Python code; `when` is a condition, `label` its text.

    `merge` includes the keys to `overwrite`. Its default is what format 1 meant. If no code or
    key would get a payload, it is `blind`.
    """

    event: str
    target: Target | None
    name: str | None = None
    guard: str | None = None
    guard_payload: str = "{}"
    when: tuple[Any, ...] | None = None
    label: str | None = None
    schema: str | None = None
    overwrite: tuple[str, ...] = ()
    append_to: str | None = None
    interrupt: bool = False
    anywhere: bool = False
    merge: Merge = True
    require_visit: bool = False
    blind: bool = False
    update: str | None = None
    job: FilledJob | None = None

    @property
    def needs_code(self) -> bool:
        return bool(self.guard or self.schema or self.update)


class Timer(msgspec.Struct, frozen=True, omit_defaults=True):
    """Fires `after_ms` from state entry, or after the duration in the state's `key`.

    With `at`, that key holds the moment itself.
    """

    target: Target | None
    after_ms: int | None = None
    key: str | None = None
    job: FilledJob | None = None
    interrupt: bool = False
    at: bool = False


class Action(msgspec.Struct, frozen=True, omit_defaults=True):
    """`config` records what the handler declared; workers enforce what their code declares."""

    handler: str
    queue: str
    priority: Priority
    max_attempts: int
    payload: str = "{}"
    config: Policy | None = None


class State(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    terminal: StateMachineStatus | None = None
    action: Action | None = None
    transitions: tuple[Transition, ...] = ()
    timers: tuple[Timer, ...] = ()
    on_error: Target | None = None
    defer: tuple[str, ...] = ()
    # These are for charts. `initial` is where to go on to, unless a history state remembers.
    parent: str | None = None
    parallel: bool = False
    history: Literal["shallow", "deep"] | None = None
    final: bool = False
    initial: tuple[str, ...] = ()
    on_done: Target | None = None
    on_exit: tuple[FilledJob, ...] = ()
    # The rest is for generated states (see `aborts.lua`). An envelope of an event that the
    # state `collects` runs its action again.
    collects: tuple[str, ...] = ()
    require_visit: bool = False
    on_cancel: str | None = None
    on_deadline: str | None = None
    finishes_first: bool = msgspec.field(default=False, name="patient")
    unskippable: bool = False
    unwinding: bool = False

    @property
    def targets(self) -> list[tuple[str, Target | None]]:
        """Each with what leads there, for messages."""
        return [
            *((repr(t.event) if t.event else "always()", t.target) for t in self.transitions),
            *(("at()" if timer.at else "after()", timer.target) for timer in self.timers),
            ("on_error", self.on_error),
            ("on_done", self.on_done),
        ]

    @property
    def jobs(self) -> list[FilledJob]:
        named = (*(t.job for t in self.transitions), *(t.job for t in self.timers), *self.on_exit)
        return [job for job in named if job]


class Definition(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """One that `is_chart` uses more than a flat machine has, and `lua/runs/charts/` runs it."""

    kind: RunKind
    name: str
    version: str | None
    initial: Target
    states: tuple[State, ...]
    queue: str
    priority: Priority
    keep_ms: int | None = None
    outline: Outline | None = None
    history_ms: int | None = None
    index_by: tuple[str, ...] = ()
    on_end: tuple[FilledJob, ...] = ()
    is_chart: bool = False

    @property
    def jobs(self) -> list[FilledJob]:
        return [*(job for state in self.states for job in state.jobs), *self.on_end]

    @property
    def guardrails(self) -> dict[str, int]:
        return self.outline.guardrails if self.outline else {}

    @cached_property
    def document(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.document.encode()).hexdigest()

    @cached_property
    def id(self) -> str:
        """The start of the hash, which runs carry."""
        return self.hash[:ID_LENGTH]

    @cached_property
    def by_name(self) -> dict[str, State]:
        return {state.name: state for state in self.states}

    @cached_property
    def tree(self) -> Tree:
        return Tree(
            {state.name: state.parent or ROOT for state in self.states},
            {state.name for state in self.states if state.parallel},
            {state.name for state in self.states if state.history},
        )

    @cached_property
    def moment_keys(self) -> frozenset[str]:
        """The keys of the state that `at` reads, quoted."""
        timers = (timer for state in self.states for timer in state.timers)
        return frozenset(codec.quoted(timer.key) for timer in timers if timer.at and timer.key)

    def chain(self, name: str) -> list[State]:
        """A state, and then those that hold it."""
        return [self.by_name[each] for each in reversed(self.tree.path(name))]

    def inherited(self, name: str) -> Iterator[tuple[State, Transition]]:
        """The transitions that can be taken from a state, with their sources, in order of trial."""
        deferred = set[str]()
        for source in self.chain(name):
            yield from (
                (source, t) for t in source.transitions if t.interrupt or t.event not in deferred
            )
            deferred.update(source.defer)

    @cached_property
    def events_by_state(self) -> dict[str, tuple[str, ...]]:
        """The distinct events that can be taken from each state, in order of trial."""
        return {
            name: tuple(dict.fromkeys(t.event for _, t in self.inherited(name) if t.event))
            for name in self.by_name
        }

    def events_at(self, active: Iterable[str]) -> list[str]:
        leaves = self.tree.leaves([*active])
        return list(dict.fromkeys(e for leaf in leaves for e in self.events_by_state[leaf]))

    @cached_property
    def always_asked(self) -> dict[str, dict[str, list[int]]]:
        """By state and event, the numbers of the transitions, where Python alone chooses."""
        found: dict[str, dict[str, list[int]]] = {}
        for state in () if self.is_chart else self.states:
            by_event: dict[str, dict[int, Transition]] = {}
            for number, each in enumerate(state.transitions):
                by_event.setdefault(each.event, {})[number] = each
            for event, candidates in by_event.items():
                first = candidates[min(candidates)]
                plain = not any(each.when or each.interrupt for each in candidates.values())
                if plain and first.needs_code:
                    found.setdefault(state.name, {})[event] = list(candidates)
        return found


@lru_cache(maxsize=256)
def read_definition(document: str) -> Definition:
    return msgspec.json.decode(document, type=Definition)
