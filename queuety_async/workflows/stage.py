"""One visit to a generated state: what it knows, and how it finishes its step.

A workflow keeps its bookkeeping in private keys of the run's state, so that it commits with the
step:

    _spent    what the guardrails count       _undo     [step, page] of the newest compensation owed
    _repeats  jumps back, by step             _undone   true once a compensation has run
    _groups   started ids, by group           _ending   how a run that is unwinding will end
    _fan      the fan-out that is open        _child    the run that `run_workflow` waits for
    _open     the keys that signals wrote, and may replace
    _overrun  why a step's result passed a guardrail

The page of a compensation holds the state to give it, and the `_undo` before it.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import msgspec

from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runs.pages import Pages
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, indexing, values
from queuety_async.model.data import updated
from queuety_async.model.errors import InvalidValue, Permanent
from queuety_async.model.places import place_of, start_of, state_name
from queuety_async.model.steps import Step
from queuety_async.model.table import Definition
from queuety_async.model.updates import REMOVE, Changes, checked_updates, to_changes
from queuety_async.store.operations.actions import ActionInput, ActionResult
from queuety_async.store.shard import Shard
from queuety_async.workflows.signals import protected_key

# The private keys that a step may return.
STEP_KEYS = ("_next_step", "_queuety_trace")
_ALWAYS_READ = ("_spent", "_repeats", "_fan", "_child", "_open", "_undo", "_ending")


class GuardrailExceeded(Permanent):
    pass


class Call(msgspec.Struct):
    """The state's handler must run. `finish` takes what it returned, and its cost."""

    offered: dict[str, Any]
    finish: Callable[[Any, int], ActionResult]


def step_output(returned: Any) -> Mapping[str, Any]:
    if returned is None or isinstance(returned, Mapping):
        return returned or {}
    if not values.is_record(returned):
        raise InvalidValue(f"a step returns a dict or None, not {checks.shown(returned)}.")
    return values.as_object(returned, "the step's result")


def check_guardrail(definition: Definition, guardrail: str, used: int) -> None:
    limit = definition.guardrails.get(guardrail)
    if limit is not None and used > limit:
        raise GuardrailExceeded(
            f"the workflow {definition.name!r} exceeded {guardrail}({limit}): it needs {used}."
        )


def state_bytes(state: Mapping[str, Any]) -> int:
    return len(codec.unlimited_text(state).encode())


class Stage:
    """`shows_start` says whether this attempt's start is an event in the user's timeline.

    Of a large state, `data` and `state` have only what has been `read`.
    """

    def __init__(
        self,
        runtime: Runtime,
        shard: Shard,
        run_id: str,
        definition: Definition,
        loaded: ActionInput,
    ) -> None:
        assert definition.outline
        self.runtime = runtime
        self.shard = shard
        self.run_id = run_id
        self.definition = definition
        self.outline = definition.outline
        self.loaded = loaded
        self.place = place_of(loaded.state_name)
        self.data: dict[str, Any] = {}
        self.state: dict[str, Any] = {}
        self.whole_json: str | None = None
        self.shows_start = False
        self.pages = Pages(shard, run_id)

    async def open(self) -> Self:
        """Read as much of the state as any step needs."""
        if self.loaded.parts:
            await self._take_in(self.loaded.data, whole=True)
        else:
            await self.read(None if self._keeps_whole_state else _ALWAYS_READ)
        return self

    async def read(self, keys: Iterable[str] | None = None) -> None:
        """Make sure of these keys of the state, or of all. It is still while this visit lasts."""
        if self.whole_json is None:
            stored = await statuses.read_state(self.shard, self.run_id, self.loaded.visit, keys)
            await self._take_in(stored, whole=keys is None)

    async def _take_in(self, stored: str, whole: bool) -> None:
        json = await self.pages.whole_text(stored)
        self.data |= codec.decode(json)
        self.state = codec.public(self.data)
        self.whole_json = json if whole else None

    @property
    def _keeps_whole_state(self) -> bool:
        """Whether finishing the step measures the state, or stores it for a compensation."""
        compensated = self.place.step is not None and self.step.compensation
        return bool(compensated or "max_state_bytes" in self.outline.guardrails)

    @property
    def index(self) -> int:
        assert self.place.step is not None
        return self.place.step

    @property
    def step(self) -> Step:
        return self.outline.steps[self.index]

    @property
    def is_retried(self) -> bool:
        """Whether the run failed here and `retry_workflow` was called since."""
        return self.loaded.attempts > 0 and self.loaded.failures == 0

    def state_for_handler(self) -> dict[str, Any]:
        """A copy, if what a handler does to it in place could spoil the bookkeeping."""
        if self._keeps_whole_state and self.whole_json:
            return codec.public_state(self.whole_json)
        return self.state

    def check_untrusted(self, values: Mapping[str, Any], what: str) -> None:
        """If a signal wrote the key that this step reads, its sender chose these values."""
        if self.step.key in self.data.get("_open", ()):
            key = protected_key(self.data, values)
            key = key or indexing.changed_key(self.definition.index_by, self.data, values)
            if key is not None:
                raise Permanent(
                    f"in the step {self.step.name!r}, {what} would replace {key!r}, which dispatch "
                    f"or a step wrote or which is indexed, and {self.step.key!r} came from a "
                    f"signal. To allow that, have a step check {self.step.key!r} and return it."
                )

    def spent(self, what: str) -> int:
        return int(self.data.get("_spent", {}).get(what, 0))

    def go(
        self, state: str | None, private: Mapping[str, Any] | None = None, quiet: bool = True
    ) -> ActionResult:
        """Move on, or with None stay, without finishing a step."""
        return ActionResult(to_changes(private or {}), target=state, quiet=quiet)

    def owing(self, state: Mapping[str, Any]) -> list[Any]:
        """The update of `_undo` for a step that left this state."""
        # A large state has pages of its own, which the steps that leave it unchanged share.
        kept = self.pages.set_aside(codec.unlimited_text(state))
        return [self.index, self.pages.add(f"[{kept},{codec.text(self.data.get('_undo'))}]")]

    def start_again(self) -> ActionResult:
        return self.go(start_of(self.outline.steps, self.index))

    def done_with(
        self, returned: Any, cost: int, gathered: Mapping[str, Any] | None = None
    ) -> ActionResult:
        """Finish the step with what a handler returned, on top of what the step gathered."""
        output = step_output(returned)
        updates = checked_updates(output, "the step's result", STEP_KEYS)
        changes = to_changes(updates, "the step's result")
        under = {key: value for key, value in (gathered or {}).items() if key not in updates}
        return self._finish(under, updates, changes, output.get("_next_step"), cost, 0)

    def done(
        self, updates: Mapping[str, Any], jump: str | None = None, cost: int = 0, started: int = 0
    ) -> ActionResult:
        """Finish a built-in step. Its `updates` came out of the store, and may be private."""
        return self._finish(updates, {}, Changes(), jump, cost, started)

    def _finish(
        self,
        gathered: Mapping[str, Any],
        updates: Mapping[str, Any],
        changes: Changes,
        jump: Any,
        cost: int,
        started: int,
    ) -> ActionResult:
        own = dict(gathered) | {key: REMOVE for key in ("_fan", "_child") if key in self.data}
        if "_open" in self.data and "_open" not in own:
            still_open = [k for k in self.data["_open"] if k not in gathered and k not in updates]
            if len(still_open) < len(self.data["_open"]):
                own["_open"] = still_open
        after = self.state
        if self._keeps_whole_state:
            after = updated(updated(self.state, codec.public(gathered)), updates)
        if self.outline.guardrails:
            try:
                own["_spent"] = self._charge(after, cost, started)
            except GuardrailExceeded as error:
                if not (self.step.type == "single" and self.step.compensation):
                    raise
                # The result is discarded, but what the handler did must still be undone.
                private = {"_undo": self.owing(after), "_overrun": str(error)}
                return self.go(state_name(self.index, "overrun"), private)
        if self.step.compensation:
            own["_undo"] = self.owing(after)
        mine = to_changes(own)
        merged = Changes(
            mine.assign + changes.assign, mine.extend + changes.extend, mine.remove + changes.remove
        )
        return ActionResult(merged, target=start_of(self.outline.steps, self._next(jump)))

    def _charge(self, after: Mapping[str, Any], cost: int, started: int) -> dict[str, int]:
        added = {"transitions": 1, "cost_units": cost, "started_workflows": started}
        spent = {what: self.spent(what) + amount for what, amount in added.items()}
        # What a cancelled step did must still be recorded, so that it is compensated.
        if not self.loaded.cancelling:
            for what, amount in spent.items():
                check_guardrail(self.definition, f"max_{what}", amount)
            if "max_state_bytes" in self.outline.guardrails:
                check_guardrail(self.definition, "max_state_bytes", state_bytes(after))
        return spent

    def _next(self, jump: Any) -> int:
        if jump is None:
            return self.index + 1
        names = [step.name for step in self.outline.steps]
        if jump not in names:
            raise Permanent(
                f"the step {self.step.name!r} returned the _next_step {checks.shown(jump)}, which "
                f"is not a step.{checks.near_match(str(jump), names)}"
            )
        return names.index(jump)
