"""The builder of state machines."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack, cast

from msgspec.structs import replace

from queuety_async.jobs.job import Job
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.builder import Builder, merge_fields, state_key, static_payload
from queuety_async.kernel.handlers.handler import MACHINE_PARAMETERS, Handler, Kind
from queuety_async.kernel.instructions import Instruction
from queuety_async.kernel.runs import sending
from queuety_async.kernel.runs.envelopes import make_envelope
from queuety_async.kernel.runs.statuses import AS_MACHINE
from queuety_async.machines.compiler import compile_machine
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.conditions import Condition, Operand
from queuety_async.model.diagram import to_mermaid
from queuety_async.model.enums import ENDED, StateMachineStatus
from queuety_async.model.errors import DefinitionError, MachineNotFound
from queuety_async.model.records import Receipt
from queuety_async.model.table import (
    ALWAYS,
    Definition,
    State,
    Target,
    Timer,
    Transition,
    targets_of,
)

# A state, or states in different regions.
States: TypeAlias = str | Sequence[str]

if TYPE_CHECKING:
    from queuety_async.sync import BlockingMachineBuilder


def _name(value: object, what: str) -> str:
    return checks.name(value, what, DefinitionError)


def _states(value: object, what: str) -> Target:
    if not isinstance(value, list | tuple) or not value:
        return _name(value, what)
    names = tuple(dict.fromkeys(_name(each, what) for each in value))
    return names if len(names) > 1 else names[0]


def _target(value: object) -> Target | None:
    return None if value is None else _states(value, "the target state")


def _event(value: object) -> str:
    return _name(value, "an event's name")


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


class MachineBuilder(Builder):
    """Declares a machine. Each call returns a new builder, and describes the latest `state`."""

    __slots__ = ()
    _kind = "machine"

    @property
    def sync(self) -> "BlockingMachineBuilder":
        """The same calls, blocking."""
        return cast("BlockingMachineBuilder", Blocking(self))

    def _compile(self, instructions: tuple[Instruction, ...]) -> Definition:
        return compile_machine(self.name, instructions)

    def _handler(self, kind: Kind, source: Any) -> Handler:
        handler = self._runtime.registry.handler(kind, source, self.name)
        handler.allow_only(MACHINE_PARAMETERS, "a machine")
        return handler

    def initial(self, state: States) -> Self:
        """Start here instead of in the first state."""
        return self._with("initial", _states(state, "the initial state"))

    def state(
        self,
        name: str,
        terminal_status: StateMachineStatus | str | None = None,
        *,
        parent: str | None = None,
        parallel: bool = False,
        history: Literal["shallow", "deep"] | None = None,
        final: bool = False,
        initial: States | None = None,
    ) -> Self:
        """Declare a state. The calls that follow describe it.

        One child of a `parent` is active at a time, or all if it is `parallel`. Entering a
        `history` state goes back to where its parent last was. A `final` one makes its parent
        done. `initial` is the child to start in, or a history state's default.
        """
        if history not in (None, "shallow", "deep"):
            raise DefinitionError(
                f"history= of {name!r} must be 'shallow' or 'deep', not {checks.shown(history)}."
            )
        if sum(map(bool, (terminal_status, parallel, history, final))) > 1:
            raise DefinitionError(
                f"the state {name!r} can have only one of a status, parallel=, history= and final=."
            )
        if final and parent is None:
            terminal_status, final = StateMachineStatus.COMPLETED, False
        terminal = None
        if terminal_status is not None:
            what = f"the terminal status of {name!r}"
            word = terminal_status.lower() if isinstance(terminal_status, str) else None
            if word not in ENDED:
                raise DefinitionError(
                    f"{what} must be completed, failed or cancelled, "
                    f"not {checks.shown(terminal_status)}."
                )
            terminal = StateMachineStatus(word)
        state = State(
            _name(name, "a state's name"),
            terminal,
            parent=None if parent is None else _name(parent, f"the parent of {name!r}"),
            parallel=bool(parallel),
            history=history,
            final=bool(final),
            initial=() if initial is None else targets_of(_states(initial, "initial=")),
        )
        return self._with("state", state)

    def action(self, handler: Any, payload: Any = None) -> Self:
        """Run `handler` on a worker each time that the state is entered."""
        if isinstance(handler, Job):
            raise DefinitionError(f"{handler.name} is a job; an action can ctx.enqueue() it.")
        fixed = static_payload(payload, "an action's payload")
        return self._with("action", self._handler("action", handler), fixed)

    def on(
        self, event: str, target: States | None, guard: Any = None, **options: Unpack[OnOptions]
    ) -> Self:
        """Take `event` to `target`; None stays in this visit. The first guard that passes wins."""
        return self._with("on", *self._transition(False, _event(event), target, guard, **options))

    def on_any(
        self, event: str, target: States | None, guard: Any = None, **options: Unpack[OnOptions]
    ) -> Self:
        """Like `on`, from every state that is not terminal, after the state's own transitions."""
        return self._with(
            "on_any", *self._transition(True, _event(event), target, guard, **options)
        )

    def always(self, target: States, guard: Any = None) -> Self:
        """Go on without an event as soon as the guard passes. It is tried after every change."""
        to = _states(target, "the target of always")
        return self._with("always", *self._transition(False, ALWAYS, to, guard))

    def on_done(self, target: States) -> Self:
        """Go on when this state's child is `final`, or each of its regions is done."""
        return self._with("on_done", _states(target, "the target of on_done"))

    def on_exit(self, job: Job[Any, Any]) -> Self:
        """Enqueue `job`, filled as a reminder is, when the state is left or the run cancelled."""
        return self._with("on_exit", job)

    def _transition(
        self,
        anywhere: bool,
        event: str,
        target: States | None,
        guard: Any,
        *,
        name: str | None = None,
        guard_payload: Any = None,
        merge: bool | str | Iterable[str] | None = None,
        overwrite: str | Iterable[str] = (),
        schema: type | None = None,
        append_to: str | None = None,
        update: Any = None,
        enqueue: Job[Any, Any] | None = None,
        interrupt: bool = False,
        require_visit: bool = False,
        **unknown: Any,
    ) -> tuple[Transition, Job[Any, Any] | None]:
        for option in unknown:
            hint = checks.near_match(option, OnOptions.__annotations__)
            raise DefinitionError(f"a transition has no option {option!r}.{hint}")
        if isinstance(guard, Operand | bool):
            raise DefinitionError(
                f"the guard of {event!r} is not a comparison. Write one in full, as in "
                "when.payload('approved') == True."
            )
        if merge and append_to is not None:
            raise DefinitionError(f"{event!r} is either merged or appended; give one of the two.")
        condition = guard if isinstance(guard, Condition) else None
        python = None if guard is None or condition is not None else self._handler("guard", guard)
        updater = None if update is None else self._handler("update", update)
        validator = (
            None if schema is None else self._runtime.registry.use("schema", schema, self.name)
        )
        readers = (condition, python, updater)
        transition = Transition(
            event=event,
            target=_target(target),
            name=None if name is None else _name(name, "a transition's name"),
            guard=python.name if python else None,
            guard_payload=static_payload(guard_payload, "a guard's payload"),
            when=None if condition is None else condition.tree,
            label=None if condition is None else condition.label,
            schema=validator.name if validator else None,
            append_to=None if append_to is None else state_key(append_to, "append_to"),
            update=updater.name if updater else None,
            interrupt=bool(interrupt),
            anywhere=anywhere,
            require_visit=bool(require_visit),
            blind=not any(each is not None and each.reads_payload for each in readers),
            **merge_fields(
                bool(append_to or (schema and not update)) if merge is None else merge,
                overwrite,
                repr(event),
            ),
        )
        return transition, enqueue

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
        return self._with("on_error", _states(target, "the target of on_error"))

    def defer(self, *events: str) -> Self:
        """Keep these events until a state takes them. Before the first state: in all of them."""
        return self._with("defer", tuple(_name(event, "a deferred event") for event in events))

    def to_mermaid(self) -> str:
        """The graph, as a Mermaid diagram."""
        return to_mermaid(self.build())

    async def send(
        self,
        key: str,
        event: str,
        payload: Any = None,
        *,
        start_with: Any = None,
        event_id: str | None = None,
        if_visit: int | None = None,
    ) -> Receipt:
        """Send an event to the machine that has this key.

        With `start_with`, a missing machine is started with that state, in the same commit.
        """
        envelope = make_envelope(self._runtime, event, payload, event_id, if_visit)
        if start_with is not None:
            plan = self._plan(start_with, checks.key(key, "the key"))
            return await sending.start_or_send(self._runtime, self.build(), plan, envelope)
        machine_id = await self.find(key)
        if machine_id is None:
            missing = f"no {self.name} has the key {key!r}. Pass start_with={{...}} to start one."
            raise MachineNotFound(key, missing)
        with AS_MACHINE:
            return await sending.send(self._runtime, machine_id, envelope)
