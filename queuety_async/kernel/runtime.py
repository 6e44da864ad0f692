"""What one app holds: its code, its hooks and, while it is entered, its store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from queuety_async.kernel.blocking.client import BlockingClient
from queuety_async.kernel.handlers.isolation import CleanContext
from queuety_async.kernel.handlers.registry import Registry
from queuety_async.kernel.runs.view_cache import ViewCache
from queuety_async.model.errors import ConfigurationError, RunNotFound, StoreError
from queuety_async.model.table import Definition
from queuety_async.store.operations import definitions
from queuety_async.store.operations.messages import Start
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store

if TYPE_CHECKING:
    from queuety_async.kernel.runs.kinds import Kind

_DEFINITIONS_PERIOD = 600
_UNTRACED = nullcontext()
_NOT_ENTERED = (
    "the app is not entered. Make calls inside `async with app:`; in a web server, enter it in "
    "the lifespan. Blocking calls, through `.sync`, need no entering."
)
_ON_ANOTHER_LOOP = (
    "the app was entered on another event loop. From a thread, make the call through `.sync`."
)


class Startable(Protocol):
    """A machine's or workflow's builder."""

    def build(self) -> Definition: ...

    def _plan(self, state: Any, idempotency_key: str | None = None) -> Start: ...

    async def find(self, key: str) -> str | None: ...

    async def dispatch(self, state: Any = None, *, idempotency_key: str | None = None) -> str: ...


class Runtime:
    def __init__(self, *kinds: "Kind") -> None:
        self.kinds: dict[str, Kind] = {kind.name: kind for kind in kinds}
        self.registry = Registry()
        self.middleware: list[Callable[..., Awaitable[Any]]] = []
        self.thread_hooks: list[Callable[..., Any]] = []
        # Where the blocking harness takes sync handlers from, to run them in the test's thread.
        self.lent_thread: SimpleQueue[Any] | None = None
        # What it calls in that thread before it runs handlers.
        self.before_drain: list[Callable[[], None]] = []
        # Gives the trace context that events, runs and jobs carry to their handlers.
        self.carrier: Callable[[], str | None] = lambda: None
        # Surrounds an enqueue, given the job, its queue and, for a batch, how many there are.
        self.enqueueing: Callable[[str, str, int | None], AbstractContextManager[object]]
        self.enqueueing = lambda job, queue, count: _UNTRACED
        self.deps: Any = None
        self.clean_context = CleanContext()
        self.builders: dict[str, Startable] = {}
        self.compiled: dict[Hashable, Definition] = {}
        # By kind and name, those of builders, which may not have been built yet.
        self.indexed_keys: dict[tuple[str, str], set[str]] = {}
        self._definitions: dict[str, Definition] = {}
        self._older_definitions: dict[str, Definition] = {}
        self._period_ends = 0.0
        self.view_cache = ViewCache()
        self.verdict_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # This process's workers write their statistics through these before any are read.
        self.statistics_writers: list[Callable[[], Awaitable[None]]] = []
        # The state of the fan-outs that this process is working on, which their branches share.
        self.fan_outs: dict[str, asyncio.Future[Any]] = {}
        self.open_store: Store | None = None
        self.other_loop_message = _ON_ANOTHER_LOOP
        self.blocking = BlockingClient()

    @property
    def store(self) -> Store:
        store = self.open_store
        if store is not None and store.loop is asyncio._get_running_loop():
            return store
        if blocking := self.blocking.store_here():
            return blocking
        raise ConfigurationError(_NOT_ENTERED if store is None else self.other_loop_message)

    def kinds_like(self, name: str | None) -> Iterable["Kind"]:
        """The kind of that name, or all of them."""
        return [self.kinds[name]] if name else self.kinds.values()

    def shard_of_run(self, run_id: str) -> Shard:
        shard = self.store.shard_of(run_id)
        if shard is None:
            raise RunNotFound(run_id[:100])
        return shard

    async def definition(self, shard: Shard, definition_id: str) -> Definition:
        """Definitions never change, so each is read once for as long as it is in use."""
        found = self._definitions.get(definition_id)
        if found is None:
            found = self._older_definitions.get(definition_id)
            found = found or await definitions.read(shard, definition_id)
            if found is None:
                raise StoreError(f"the definition {definition_id} is missing from Redis.")
            self._remember(found)
        return found

    async def definitions_of(self, shard: Shard, wanted: set[str]) -> dict[str, Definition]:
        if unknown := wanted - self._definitions.keys() - self._older_definitions.keys():
            await asyncio.gather(*(self.definition(shard, each) for each in unknown))
        return {each: await self.definition(shard, each) for each in wanted}

    def _remember(self, definition: Definition) -> None:
        """As new ones come, those that have gone unused for a whole period are forgotten."""
        if time.monotonic() > self._period_ends:
            self._older_definitions, self._definitions = self._definitions, {}
            self._period_ends = time.monotonic() + _DEFINITIONS_PERIOD
        self._definitions[definition.id] = definition

    def ensure_definition(self, shard: Shard, definition: Definition) -> None:
        """Nobody needs to wait for this, since later calls to the shard follow it in order."""
        if definitions.ensure(shard, definition):
            self._remember(definition)


class Calls:
    """The base of each group of calls that `Queuety` is made of."""

    _runtime: Runtime


class HasRuntime(Protocol):
    """An app, or one of its jobs, runs or contexts."""

    _runtime: Runtime


def runtime_of(owner: HasRuntime) -> Runtime:
    """For the library's own upper layers."""
    return owner._runtime


def plan_of(builder: Startable, state: Any, idempotency_key: str | None) -> Start:
    """For the library's own upper layers: what `dispatch` would send."""
    return builder._plan(state, idempotency_key)
