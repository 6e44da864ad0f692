"""What the builders of machines and workflows share: settings, compiling once, and starting."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec

from queuety_async.kernel.filled_jobs import OF_AN_ENDING, Fillable, filled
from queuety_async.kernel.handlers.handler import MACHINE_PARAMETERS, Handler, Kind
from queuety_async.kernel.immutable import Immutable
from queuety_async.kernel.instructions import Instruction
from queuety_async.kernel.runs import sending
from queuety_async.kernel.runs.envelopes import make_start
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, indexing, values
from queuety_async.model.checks import Duration
from queuety_async.model.enums import Priority
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.table import Definition, FilledJob
from queuety_async.store.operations import runs
from queuety_async.store.operations.messages import Start

_MOST_COMPILED = 256
_STORED_AS_GIVEN = ("version", "keep_ms", "history_ms")


def state_key(value: object, what: str) -> str:
    key = checks.key(value, what, DefinitionError)
    if key.startswith("_"):
        raise DefinitionError(f"{what} is {key!r}, but keys that start with _ are not state.")
    return key


def static_payload(payload: Any, what: str) -> str:
    try:
        return "{}" if payload is None else values.encode(payload, what)
    except InvalidValue as error:
        raise DefinitionError(str(error)) from None


def _state_keys(given: str | Iterable[str], what: str) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise DefinitionError(f"{what} takes the names of keys.")
    keys = [given] if isinstance(given, str) else given
    return tuple(sorted({state_key(key, f"a key in {what}") for key in keys}))


def merge_fields(
    merge: bool | str | Iterable[str], overwrite: str | Iterable[str], of: str
) -> dict[str, Any]:
    """The `merge` and `overwrite` of a transition or wait."""
    replaceable = _state_keys(overwrite, f"overwrite= of {of}")
    listed = () if isinstance(merge, bool) else _state_keys(merge, f"merge= of {of}")
    merged = merge is True or tuple(sorted({*listed, *replaceable}))
    return {"merge": merged, "overwrite": replaceable}


class Builder(Immutable, ABC):
    """Immutable: each call returns a new builder, linked to the one that it came from."""

    __slots__ = ("_definition", "_instructions", "_key", "_runtime", "name")
    _kind: ClassVar[str]

    def __init__(
        self,
        runtime: Runtime,
        name: str,
        instructions: tuple[Any, ...] = (),
        key: str | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self._runtime = runtime
        self._instructions = instructions
        self._key = key
        self._definition: Definition | None = None

    def _discarded(self) -> str:
        return (
            f"a builder of {self.name!r} was discarded, so the calls that made it have no "
            "effect. Each call returns a new builder: write `builder = builder.call(...)`."
        )

    def _derive(self, instructions: tuple[Any, ...], key: str | None) -> Self:
        derived = type(self)(self._runtime, self.name, instructions, key)
        derived._came_from(self)
        return derived

    def _with(self, *instruction: Any) -> Self:
        """It must be hashable, so that a builder made anew finds its compiled twin."""
        return self._derive((self._instructions, instruction), self._key)

    def _handler(self, kind: Kind, source: Any, caller: str, *also_given: str) -> Handler:
        handler = self._runtime.registry.handler(kind, source, self.name)
        handler.allow_only((*MACHINE_PARAMETERS, *also_given), caller)
        return handler

    @abstractmethod
    def _compile(self, instructions: tuple[Instruction, ...]) -> Definition: ...

    def on_queue(self, queue: str) -> Self:
        """The default queue for its actions or steps."""
        return self._with("queue", checks.name(queue, "the queue", DefinitionError))

    def with_priority(self, priority: Priority | str) -> Self:
        """The default priority for its actions or steps."""
        return self._with(
            "priority", checks.choice(priority, Priority, "priority", DefinitionError)
        )

    def max_attempts(self, attempts: int) -> Self:
        """The default number of attempts for its actions or steps."""
        return self._with("max_attempts", checks.count(attempts, "max_attempts", DefinitionError))

    def version(self, version: str) -> Self:
        """A label by which runs are listed and migrated."""
        return self._with("version", checks.name(version, "the version", DefinitionError))

    def keep_for(self, duration: Duration) -> Self:
        """Delete each run this long after it has ended for good.

        It stays for at least a second, so that those who wait for it can read how it ended.
        """
        keep_ms = checks.milliseconds(duration, "keep_for", DefinitionError)
        return self._with("keep_ms", max(keep_ms, 1000))

    def keep_history(self, duration: Duration) -> Self:
        """Drop timeline events and chunks once they are between one and two such durations old."""
        history_ms = checks.milliseconds(duration, "keep_history", DefinitionError, least=1000)
        return self._with("history_ms", history_ms)

    def on_end(self, job: Fillable) -> Self:
        """Enqueue `job` in the commit of each ending of a run. Call it again to add another.

        It gets `run_id`, `status`, `error` and the state's keys, as far as it has parameters of
        those names.
        """
        return self._with("on_end", codec.text(filled(job, "on_end()", OF_AN_ENDING)))

    def index_by(self, *keys: str) -> Self:
        """Let listings find runs by these keys of the state: short text, integers or booleans."""
        if not keys:
            raise DefinitionError("index_by() takes the names of one or more keys.")
        checked = _state_keys(keys, "index_by()")
        self._runtime.indexed_keys.setdefault((self._kind, self.name), set()).update(checked)
        return self._with("index_by", checked)

    def idempotency_key(self, key: str) -> Self:
        """Dispatching a key that a run of this name has returns that run."""
        keyed = self._derive(self._instructions, checks.key(key, "idempotency_key"))
        keyed._definition = self._definition
        return keyed

    def build(self) -> Definition:
        """Check the graph and compile it. Raises `DefinitionError`."""
        self._unused = False
        if self._definition is None:
            instructions, link = [], self._instructions
            while link:
                link, instruction = link
                instructions.append(instruction)
            recipe = (type(self), self.name, tuple(reversed(instructions)))
            compiled = self._runtime.compiled
            self._definition = compiled.get(recipe)
            if self._definition is None:
                if len(compiled) >= _MOST_COMPILED:
                    compiled.clear()
                self._definition = compiled[recipe] = self._compile_whole(recipe[2])
        return self._definition

    def _compile_whole(self, instructions: tuple[Instruction, ...]) -> Definition:
        """With the settings that mean the same for both kinds of run."""
        definition = self._compile(instructions)
        if keys := {key for each in instructions if each[0] == "index_by" for key in each[1]}:
            definition = indexing.with_index(definition, keys)
        endings = dict.fromkeys(each[1] for each in instructions if each[0] == "on_end")
        on_end = tuple(msgspec.json.decode(each, type=FilledJob) for each in endings)
        settings = {each[0]: each[1] for each in instructions if each[0] in _STORED_AS_GIVEN}
        return msgspec.structs.replace(definition, on_end=on_end, **settings)

    def _plan(self, state: Any, idempotency_key: str | None = None) -> Start:
        key = self._key if idempotency_key is None else idempotency_key
        return make_start(self._runtime, self.build(), state, key)

    async def dispatch(self, state: Any = None, *, idempotency_key: str | None = None) -> str:
        """Start a run, and return its id."""
        plan = self._plan(state, idempotency_key)
        return (await sending.start(self._runtime, self.build(), plan))[0]

    async def find(self, key: str) -> str | None:
        """The id of the run of this name that has this idempotency key."""
        self._unused = False
        return await sending.find(
            self._runtime, runs.run_key(self._kind, self.name, checks.key(key, "the key"))
        )
