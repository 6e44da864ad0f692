"""The builder of state machines."""

from typing import TYPE_CHECKING, Any, Literal, Self, cast

from queuety_async.jobs.job import Job
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.builder import static_payload
from queuety_async.kernel.instructions import Instruction
from queuety_async.kernel.runs import sending
from queuety_async.kernel.runs.envelopes import make_envelope
from queuety_async.kernel.runs.statuses import AS_MACHINE
from queuety_async.machines.compiler import Compiler
from queuety_async.machines.transitions import States, Transitions, checked_states
from queuety_async.model import checks
from queuety_async.model.diagram import to_mermaid
from queuety_async.model.enums import ENDED, StateMachineStatus
from queuety_async.model.errors import DefinitionError, MachineNotFound
from queuety_async.model.records import Receipt
from queuety_async.model.table import Definition, State, targets_of

if TYPE_CHECKING:
    from queuety_async.sync import BlockingMachineBuilder


class MachineBuilder(Transitions):
    """Declares a machine. Each call returns a new builder, and describes the latest `state`."""

    __slots__ = ()
    _kind = "machine"

    @property
    def sync(self) -> "BlockingMachineBuilder":
        """The same calls, blocking."""
        return cast("BlockingMachineBuilder", Blocking(self))

    def _compile(self, instructions: tuple[Instruction, ...]) -> Definition:
        return Compiler(self.name).compile(instructions)

    def initial(self, state: States) -> Self:
        """Start here instead of in the first state."""
        return self._with("initial", checked_states(state, "the initial state"))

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
        terminal = terminal_status.lower() if isinstance(terminal_status, str) else None
        if terminal_status is not None and terminal not in ENDED:
            raise DefinitionError(
                f"the terminal status of {name!r} must be completed, failed or cancelled, "
                f"not {checks.shown(terminal_status)}."
            )
        if parent is not None:
            parent = checks.name(parent, f"the parent of {name!r}", DefinitionError)
        state = State(
            checks.name(name, "a state's name", DefinitionError),
            StateMachineStatus(terminal) if terminal else None,
            parent=parent,
            parallel=bool(parallel),
            history=history,
            final=bool(final),
            initial=() if initial is None else targets_of(checked_states(initial, "initial=")),
        )
        return self._with("state", state)

    def action(self, handler: Any, payload: Any = None) -> Self:
        """Run `handler` on a worker each time that the state is entered."""
        if isinstance(handler, Job):
            raise DefinitionError(f"{handler.name} is a job; an action can ctx.enqueue() it.")
        fixed = static_payload(payload, "an action's payload")
        return self._with("action", self._handler("action", handler, "a machine"), fixed)

    def on_exit(self, job: Job[Any, Any]) -> Self:
        """Enqueue `job`, filled as a reminder is, when the state is left or the run cancelled."""
        return self._with("on_exit", job)

    def defer(self, *events: str) -> Self:
        """Keep these events until a state takes them. Before the first state: in all of them."""
        names = (checks.name(event, "a deferred event", DefinitionError) for event in events)
        return self._with("defer", tuple(names))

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
