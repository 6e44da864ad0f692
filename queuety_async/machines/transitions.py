"""The builder's calls that say when a state is left, and for where."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias, TypedDict, Unpack

from msgspec.structs import replace

from queuety_async.jobs.job import Job
from queuety_async.kernel.builder import Builder, merge_fields, state_key, static_payload
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.conditions import Condition, Operand
from queuety_async.model.errors import DefinitionError
from queuety_async.model.table import ALWAYS, Target, Timer, Transition

# A state, or states in different regions.
States: TypeAlias = str | Sequence[str]


def checked_states(value: object, what: str) -> Target:
    if not isinstance(value, list | tuple) or not value:
        return checks.name(value, what, DefinitionError)
    names = tuple(dict.fromkeys(checks.name(each, what, DefinitionError) for each in value))
    return names if len(names) > 1 else names[0]


def _target(value: object) -> Target | None:
    return None if value is None else checked_states(value, "the target state")


def _event(value: object) -> str:
    return checks.name(value, "an event's name", DefinitionError)


class OnOptions(TypedDict, total=False):
    name: str | None
    guard_payload: Any
    merge: bool | str | Iterable[str] | None
    overwrite: str | Iterable[str]
    schema: type | None
    append_to: str | None
    update: Any
    enqueue: Job[Any, Any] | None
    interrupt: bool
    require_visit: bool


class Transitions(Builder):
    __slots__ = ()

    def on(
        self, event: str, target: States | None, guard: Any = None, **options: Unpack[OnOptions]
    ) -> Self:
        """Take `event` to `target`; None stays in this visit. The first guard that passes wins."""
        return self._transition("on", _event(event), target, guard, options)

    def on_any(
        self, event: str, target: States | None, guard: Any = None, **options: Unpack[OnOptions]
    ) -> Self:
        """Like `on`, from every state that is not terminal, after the state's own transitions."""
        return self._transition("on_any", _event(event), target, guard, options)

    def always(self, target: States, guard: Any = None) -> Self:
        """Go on without an event as soon as the guard passes. It is tried after every change."""
        to = checked_states(target, "the target of always")
        return self._transition("always", ALWAYS, to, guard, {})

    def on_done(self, target: States) -> Self:
        """Go on when this state's child is `final`, or each of its regions is done."""
        return self._with("on_done", checked_states(target, "the target of on_done"))

    def _transition(
        self, method: str, event: str, target: States | None, guard: Any, options: OnOptions
    ) -> Self:
        checks.options(options, OnOptions, "a transition")
        name, schema, update = options.get("name"), options.get("schema"), options.get("update")
        merge, append_to = options.get("merge"), options.get("append_to")
        if isinstance(guard, Operand | bool):
            raise DefinitionError(
                f"the guard of {event!r} is not a comparison. Write one in full, as in "
                "when.payload('approved') == True."
            )
        if merge and append_to is not None:
            raise DefinitionError(f"{event!r} is either merged or appended; give one of the two.")
        if name is not None:
            name = checks.name(name, "a transition's name", DefinitionError)
        if merge is None:
            merge = bool(append_to or (schema and not update))
        condition, python = None, None
        if isinstance(guard, Condition):
            condition = guard
        elif guard is not None:
            python = self._handler("guard", guard, "a machine")
        updater = None if update is None else self._handler("update", update, "a machine")
        registry, readers = self._runtime.registry, (condition, python, updater)
        transition = Transition(
            event=event,
            target=_target(target),
            name=name,
            guard=python.name if python else None,
            guard_payload=static_payload(options.get("guard_payload"), "a guard's payload"),
            when=None if condition is None else condition.tree,
            label=None if condition is None else condition.label,
            schema=None if schema is None else registry.use("schema", schema, self.name).name,
            append_to=None if append_to is None else state_key(append_to, "append_to"),
            update=updater.name if updater else None,
            interrupt=bool(options.get("interrupt")),
            anywhere=method == "on_any",
            require_visit=bool(options.get("require_visit")),
            blind=not any(each is not None and each.reads_payload for each in readers),
            **merge_fields(merge, options.get("overwrite", ()), repr(event)),
        )
        return self._with(method, transition, options.get("enqueue"))

    def after(
        self,
        duration: Duration | str,
        target: States | None,
        *,
        enqueue: Job[Any, Any] | None = None,
        interrupt: bool = False,
    ) -> Self:
        """Move on that long after the state was entered, interrupting its action.

        A string names the state key that holds the duration. The job `enqueue` gets
        `machine_id` and the state's keys, as far as it has parameters of those names. With
        `interrupt`, attached children are cancelled even if no action is in flight.
        """
        if isinstance(duration, str):
            if duration[:1].isdigit():
                raise DefinitionError(
                    f"after() takes seconds or a timedelta, not {duration!r}. A string names the "
                    "state key that holds the duration."
                )
            timer = Timer(None, key=state_key(duration, "the key of a duration"))
        else:
            after_ms = checks.milliseconds(duration, "the duration of after()", DefinitionError)
            timer = Timer(None, max(1, after_ms))
        return self._timer("after", timer, target, enqueue, interrupt)

    def at(
        self,
        key: str,
        target: States | None,
        *,
        enqueue: Job[Any, Any] | None = None,
        interrupt: bool = False,
    ) -> Self:
        """Like `after`, at the moment in that key of the state. It follows the key's changes."""
        timer = Timer(None, key=state_key(key, "the key of at()"), at=True)
        return self._timer("at", timer, target, enqueue, interrupt)

    def _timer(
        self, method: str, timer: Timer, target: States | None, enqueue: object, interrupt: bool
    ) -> Self:
        if target is None and enqueue is None:
            raise DefinitionError(f"{method}() with no target and no enqueue= would do nothing.")
        if target is None and interrupt:
            raise DefinitionError(f"{method}() with interrupt=True needs a target.")
        timer = replace(timer, target=_target(target), interrupt=bool(interrupt))
        return self._with(method, timer, enqueue)

    def on_error(self, target: States) -> Self:
        """Go here when the action has failed for good. Before the first state: for all of them."""
        return self._with("on_error", checked_states(target, "the target of on_error"))
