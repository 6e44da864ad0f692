"""The flat transition table that machines and workflows compile to.

A definition is stored once, under its hash. Python reads the whole of it; Lua reads one row at
a time (see `store/operations/definitions.py`), so an event costs the same in a graph of any size.
"""

import hashlib
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from queuety_async.model.enums import Priority, RunKind, StateMachineStatus
from queuety_async.model.merging import Merge
from queuety_async.model.policy import Policy
from queuety_async.model.steps import Outline

ID_LENGTH = 16


class Transition(msgspec.Struct, frozen=True, omit_defaults=True):
    """`guard`, `schema` and `update` name Python code; `when` is a condition, `label` its text.

    `merge` includes the keys to `overwrite`. Its default is what format 1 meant. If no code or
    key would get a payload, it is `blind`.
    """

    event: str
    target: str | None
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

    @property
    def needs_code(self) -> bool:
        return bool(self.guard or self.schema or self.update)


class FilledJob(msgspec.Struct, frozen=True):
    """A job that the library enqueues, with its `arguments` filled by name."""

    handler: str
    queue: str
    priority: Priority
    arguments: tuple[str, ...]
    policy: Policy | None


class Timer(msgspec.Struct, frozen=True, omit_defaults=True):
    """Fires `after_ms` from state entry, or after the duration in the state's `key`."""

    target: str | None
    after_ms: int | None = None
    key: str | None = None
    job: FilledJob | None = None
    interrupt: bool = False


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
    on_error: str | None = None
    defer: tuple[str, ...] = ()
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
    def needing_visit(self) -> list[str]:
        """The events that it takes only with `if_visit`."""
        if self.require_visit:
            return list(self.collects)
        return [each.event for each in self.transitions if each.require_visit]


class Definition(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    kind: RunKind
    name: str
    version: str | None
    initial: str
    states: tuple[State, ...]
    queue: str
    priority: Priority
    keep_ms: int | None = None
    outline: Outline | None = None
    history_ms: int | None = None
    index_by: tuple[str, ...] = ()
    on_end: tuple[FilledJob, ...] = ()

    @property
    def jobs(self) -> list[FilledJob]:
        timers = (timer for state in self.states for timer in state.timers)
        return [*(timer.job for timer in timers if timer.job), *self.on_end]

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
    def events_by_state(self) -> dict[str, tuple[str, ...]]:
        """The distinct events that each state takes, in declared order."""
        return {
            state.name: tuple(dict.fromkeys(each.event for each in state.transitions))
            for state in self.states
        }

    @cached_property
    def always_asked(self) -> dict[str, dict[str, list[int]]]:
        """By state and event, the numbers of the transitions, where Python alone chooses."""
        found: dict[str, dict[str, list[int]]] = {}
        for state in self.states:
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
