"""`ctx`: what a handler knows about its attempt, and what it can do through it.

Effects are collected here as data. They happen only if the attempt commits, which the worker
sees to.
"""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, overload

import msgspec
from typing_extensions import TypeVar

from queuety_async.kernel.blocking import loop
from queuety_async.kernel.handlers import signatures
from queuety_async.kernel.handlers.outputs import Outputs
from queuety_async.kernel.handlers.threaded import to_thread
from queuety_async.kernel.runs import artifacts
from queuety_async.kernel.runs.envelopes import make_envelope
from queuety_async.kernel.runtime import Runtime, Startable
from queuety_async.model import checks, ids, values
from queuety_async.model.errors import AttemptStopped, InvalidValue, MachineNotFound
from queuety_async.model.policy import Cost, Need, cost_units, fill, group_budget
from queuety_async.model.records import Interrupted, moment
from queuety_async.model.table import Definition
from queuety_async.store.operations.messages import Effect, Listener
from queuety_async.store.shard import Shard

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

Result = TypeVar("Result")
Deps = TypeVar("Deps", covariant=True, default=Any)

_CHILD_FAILED = "child_failed"


class Enqueueable(Protocol):
    """A job."""

    def _effect(self, shard: Shard, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Effect: ...


class Writer(Protocol):
    """The running attempt, through which `ctx` writes. A write raises if it is fenced off."""

    shard: Shard
    outputs: Outputs | None
    needs: tuple[Need, ...]
    group_values: Mapping[str, Any]
    cost_by_group: bool

    @property
    def enqueued_ms(self) -> int: ...

    @property
    def is_last_attempt(self) -> bool: ...

    async def record(self, kind: str, *parts: str) -> None: ...

    async def recall(self, key: str) -> str | None: ...


class Context(Generic[Deps]):
    """One attempt of a handler. Annotate it as `Context[YourDeps]` to give `deps` a type."""

    _is_batched = False

    def __init__(
        self,
        runtime: Runtime,
        writer: Writer | None,
        *,
        kind: str,
        handler: str,
        run_id: str,
        queue: str | None = None,
        visit: int = 0,
        attempt: int = 1,
        idempotency_key: str = "",
        carrier: str | None = None,
        definition: Definition | None = None,
        interrupted: Interrupted | None = None,
    ) -> None:
        self.kind = kind  #: "action", "guard", "update" or "job".
        self.handler = handler  #: The handler's registered name.
        self.run_id = run_id  #: The id of the machine, workflow or job.
        self.queue = queue  #: The queue that the work came from.
        self.visit = visit  #: The run's count of state entries; 0 in a job.
        self.attempt = attempt  #: Counts from 1 in each visit or job.
        #: The same in each attempt. Pass it to outside services.
        self.idempotency_key = idempotency_key
        self.carrier = carrier
        #: What an action had done, if this transition or the last one cut it off.
        self.interrupted = interrupted
        self.deps: Deps = runtime.deps  #: What the app's `lifespan` yielded.
        self._runtime = runtime
        self._store = runtime.store
        self._writer = writer
        self._definition = definition
        self._outputs = (writer and writer.outputs) or Outputs()

    @property
    def enqueued_at(self) -> datetime:
        """When the job was enqueued, or the action's state entered. Retries do not change it."""
        return moment(self._writer.enqueued_ms) if self._writer else self.now

    @property
    def is_last_attempt(self) -> bool:
        """Whether `max_attempts` allows no retry if this attempt fails."""
        return not self._writer or self._writer.is_last_attempt

    @cached_property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger whose lines are also kept with the attempt."""
        from queuety_async.kernel.handlers.capture import capturing_logger

        lines = self._outputs.report.setdefault("logs", [])
        return capturing_logger(lines, run_id=self.run_id, handler=self.handler)

    @property
    def now(self) -> datetime:
        """The time by the clock of timers, which is Redis's, and which the harness moves."""
        return moment(self._store.shards[0].clock_ms())

    def _attempt(self, call: str, in_run: bool = False) -> Writer:
        if self._writer is None:
            raise InvalidValue(f"ctx.{call} is not for {self.kind}s: they may run more than once.")
        if self._outputs.is_closed:
            raise AttemptStopped(f"ctx.{call} was called after its attempt had ended.")
        if in_run and self.kind == "job":
            raise InvalidValue(f"ctx.{call} is for actions and steps; a job has no timeline.")
        return self._writer

    def send(self, machine_id: str, event: str, payload: Any = None) -> None:
        """Send an event if this attempt commits. If it is rejected, it is kept as undelivered."""
        self._attempt("send")
        if self._store.shard_of(machine_id) is None:
            raise MachineNotFound(machine_id[:100])
        envelope = make_envelope(self._runtime, event, payload)
        envelope.sender = ids.owner(self.run_id, self.kind == "job")
        self._outputs.add(Effect("send", machine_id, envelope))

    @overload
    def start(
        self,
        builder: Startable,
        state: Any = None,
        on_done: str | None = None,
        on_failed: str | None = None,
        detach: bool = False,
        *,
        key: None = None,
    ) -> str: ...

    @overload
    def start(
        self,
        builder: Startable,
        state: Any = None,
        on_done: str | None = None,
        on_failed: str | None = None,
        detach: bool = False,
        *,
        key: str,
    ) -> None: ...

    def start(
        self,
        builder: Startable,
        state: Any = None,
        on_done: str | None = None,
        on_failed: str | None = None,
        detach: bool = False,
        *,
        key: str | None = None,
    ) -> str | None:
        """Start a machine or workflow if this attempt commits, and return the id it will have.

        If a run has the idempotency `key` by then, none starts, and the events tell how that one
        ends. So with a key the id is not known yet, and None is returned.
        """
        attempt = self._attempt("start", in_run=bool(on_done or on_failed))
        plan = builder._plan(state, key)
        if plan.key and key is None:
            raise InvalidValue("give ctx.start key=, in place of the builder's idempotency_key.")
        for event in (on_done, on_failed):
            if event is not None:
                self._check_ending(checks.name(event, "the event for a child's ending"))
        if self.kind != "job":
            # Whoever waits for the child to complete must see that it never will.
            on_failed = on_failed or (on_done and _CHILD_FAILED)
            plan.listener = Listener(self.run_id, on_done, on_failed, not detach, plan.carrier)
        # On the parent's shard, the child exists from the moment that its id can be seen.
        child_id = (self._store.shard_for_key(plan.key) if plan.key else attempt.shard).new_id()
        self._outputs.add(Effect("start", child_id, plan))
        self._outputs.definitions[plan.definition] = builder.build()
        return None if plan.key else child_id

    def _check_ending(self, event: str) -> None:
        """A machine would wait for ever for a child whose report it cannot take."""
        if self._definition and self._definition.kind == "machine":
            known = set[str]().union(*self._definition.events_by_state.values())
            if event not in known:
                raise InvalidValue(
                    f"ctx.start names the event {event!r}, which no state of "
                    f"{self._definition.name!r} takes.{checks.near_match(event, known)}"
                )

    def enqueue(self, job: Enqueueable, /, *args: Any, **kwargs: Any) -> None:
        """Enqueue a job if this attempt commits."""
        kind, fresh_id, body = job._effect(self._attempt("enqueue").shard, args, kwargs)
        job_id = ids.made_by(self.run_id, fresh_id, self.kind == "job")
        self._outputs.add(Effect(kind, job_id, body))

    @overload
    async def once(
        self, key: str, fn: Callable[..., Awaitable[Result]], /, *args: Any, **kwargs: Any
    ) -> Result: ...

    @overload
    async def once(
        self, key: str, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Result: ...

    async def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn`, unless an earlier attempt of this visit saved its result under `key`.

        Every attempt gets the result as the return annotation of `fn` reads it from JSON. If it
        cannot be saved or read, the work is not retried, since that would call `fn` again.
        """
        attempt, what = self._attempt("once"), f"the result of once({key!r})"
        form = signatures.result_form(fn, what)
        async with self._once_locks[checks.key(key, "the key of ctx.once")]:
            if key in self._outputs.unsaved:
                raise self._outputs.unsaved[key]
            stored = await attempt.recall(key)
            result = await self._call(fn, args, kwargs) if stored is None else None
            try:
                if stored is None:
                    stored = values.encode_as(result, form, what, must_annotate=True)
                    await attempt.record("once", stored, key)
                return form.read(stored)
            except msgspec.ValidationError as error:
                self._outputs.unsaved[key] = InvalidValue(
                    f"{what}, as saved, no longer fits: {error}."
                )
                raise self._outputs.unsaved[key] from None
            except Exception as error:
                self._outputs.unsaved[key] = error
                raise

    async def _call(self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if signatures.is_async(fn):
            return await fn(*args, **kwargs)
        result = await to_thread(self._runtime, self, partial(fn, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    @cached_property
    def _once_locks(self) -> defaultdict[str, asyncio.Lock]:
        return defaultdict(asyncio.Lock)

    async def chunk(self, text: str) -> None:
        """Store a piece of streamed text and pass it to those who watch the run."""
        if not isinstance(text, str):
            raise InvalidValue(f"a chunk is a string, not {checks.shown(text)}.")
        values.encode(text, "a chunk")
        await self._attempt("chunk", in_run=True).record("chunk", text)

    async def emit(self, kind: str, value: Any) -> None:
        """Stream a JSON value, in order with the text of `chunk`. Readers tell it by its `kind`."""
        if checks.name(kind, "the kind of an emitted value") == "text":
            raise InvalidValue("the kind 'text' is that of ctx.chunk; give ctx.emit another.")
        stored = values.encode(value, "an emitted value")
        await self._attempt("emit", in_run=True).record("chunk", stored, kind)

    async def put_artifact(
        self, key: str, content: Any, kind: str = "json", metadata: Any = None
    ) -> None:
        """Store something with the run at once, replacing what was under `key`."""
        description, stored = artifacts.encode(key, content, kind, metadata)
        attempt = self._attempt("put_artifact", in_run=True)
        await attempt.record("artifact", stored, key, description)
        self._outputs.report.setdefault("artifacts", []).append({"key": key, "kind": kind})

    async def progress(self, value: Any) -> None:
        """Publish a job's progress, which `job.info()` shows."""
        attempt = self._attempt("progress")
        if self._is_batched:
            return  # The run counts its items instead.
        if self.kind != "job":
            raise InvalidValue("ctx.progress is for jobs; a run can stream with ctx.chunk.")
        stored = values.encode(value, "the progress")
        await attempt.record("progress", stored)
        self._outputs.report["progress"] = msgspec.Raw(stored)

    def settle(self, cost: Cost) -> None:
        """Correct the cost that was charged, whether or not the attempt then succeeds."""
        attempt = self._attempt("settle")
        charged = {need.budget: need.cost for need in attempt.needs}
        if isinstance(cost, Mapping):
            actual = {group_budget(fill(g, attempt.group_values)): n for g, n in cost.items()}
        elif attempt.cost_by_group:
            raise InvalidValue("the cost was declared by group, so give ctx.settle a dict too.")
        else:
            actual = dict.fromkeys(charged, cost)
        for budget, units in actual.items():
            if budget not in charged:
                raise InvalidValue(f"ctx.settle names {budget!r}, which this work does not take.")
            self._outputs.corrections[budget] = (
                cost_units(units, "the settled cost") - charged[budget]
            )

    def trace(self, *, input: Any = None, output: Any = None, context: Any = None) -> None:
        """Replace what the timeline shows for this attempt."""
        self._outputs.trace({"input": input, "output": output, "context": context})

    def blocking(self, call: Coroutine[Any, Any, Result]) -> Result:
        """In a sync handler, run one of the async calls: `ctx.blocking(ctx.chunk("..."))`."""
        if asyncio._get_running_loop() is self._store.loop:
            call.close()
            raise InvalidValue("ctx.blocking is for sync handlers; here, await the call.")
        return loop.run(call, self._store.loop)
