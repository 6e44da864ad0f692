"""`Queuety`: the one object that a program needs. Each group of calls is in its own layer."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from msgspec.structs import replace

from queuety_async.jobs.budget_calls import BudgetCalls
from queuety_async.jobs.calls import JobCalls
from queuety_async.jobs.queue_calls import QueueCalls
from queuety_async.jobs.schedules import ScheduleCalls
from queuety_async.kernel.blocking.client import Configuration
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.entry_lock import EntryLock
from queuety_async.kernel.handlers import signatures
from queuety_async.kernel.handlers.invoking import Middleware, ThreadHook
from queuety_async.kernel.runs.calls import RunCalls
from queuety_async.kernel.runs.stalls import warn_of_stalled_waits
from queuety_async.kernel.runtime import Runtime, Startable
from queuety_async.machines.control_calls import MachineControlCalls
from queuety_async.machines.kind import MACHINES
from queuety_async.model import checks, limits
from queuety_async.model.checks import Duration
from queuety_async.model.errors import ConfigurationError, DefinitionError
from queuety_async.store.archive.objects import check_place
from queuety_async.store.background import forever, stop, to_the_end
from queuety_async.store.connection.credentials import Provider, check_provider
from queuety_async.store.connection.server import Server
from queuety_async.store.connection.urls import locate
from queuety_async.store.keys import check_namespace
from queuety_async.store.settings import ArchiveSettings, Durability, Settings
from queuety_async.store.store import Store
from queuety_async.worker.settings import DEFAULT_THREADS, check_settings
from queuety_async.workflows.calls import WorkflowCalls
from queuety_async.workflows.kind import WORKFLOWS

if TYPE_CHECKING:
    from obstore.store import ObjectStore

    from queuety_async.sync import BlockingQueuety
    from queuety_async.worker.worker import Worker

Lifespan: TypeAlias = Callable[..., AbstractAsyncContextManager[Any]]
AnyBuilder = TypeVar("AnyBuilder", bound=Startable)
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)
AnyThreadHook = TypeVar("AnyThreadHook", bound=ThreadHook)


class Queuety(
    RunCalls,
    MachineControlCalls,
    WorkflowCalls,
    JobCalls,
    QueueCalls,
    BudgetCalls,
    ScheduleCalls,
):
    """Does no I/O until it is entered with `async with`, which may be nested and repeated.

    `url` defaults to $QUEUETY_REDIS_URL, and then to the embedded server. `lifespan` makes an
    async context manager, from the app or from no arguments; what it yields is `ctx.deps`.
    A call that cannot reach Redis is resent for `call_timeout`. `credentials` is one of redis-py's
    credential providers, for a password that changes.

    `archive` defaults to $QUEUETY_ARCHIVE_URL. Workers move runs there that have rested for
    `archive_after`, and delete an object once no run has needed it for `archive_grace`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str = "queuety",
        shards: int | None = None,
        lifespan: Lifespan | None = None,
        durability: Durability | None = None,
        call_timeout: Duration = 30,
        allow_eviction: bool = False,
        credentials: Provider | None = None,
        archive: "str | ObjectStore | None" = None,
        archive_after: Duration = 3600,
        archive_grace: Duration = 3 * 86_400,
    ) -> None:
        error = ConfigurationError
        if url is not None:
            locate(url)
        self._locate: Callable[[], Server] = lambda: locate(url)
        self._settings = Settings(
            check_namespace(namespace),
            None if shards is None else checks.count(shards, "shards", error, most=limits.SHARDS),
            checks.milliseconds(call_timeout, "call_timeout", error) / 1000,
            durability,
            allow_eviction,
            check_provider(credentials),
            ArchiveSettings(
                check_place(archive),
                checks.milliseconds(archive_after, "archive_after", error),
                checks.milliseconds(archive_grace, "archive_grace", error),
            ),
        )
        self._lifespan = lifespan
        self._runtime = Runtime(MACHINES, WORKFLOWS)
        self._runtime.blocking.configuration = self._configuration
        self._schedules = {}
        self._exits = AsyncExitStack()
        self._entry_lock = EntryLock()

    @property
    def sync(self) -> "BlockingQueuety":
        """The same calls, blocking. They need no entering, and work from any thread."""
        return cast("BlockingQueuety", Blocking(self))

    async def __aenter__(self) -> Self:
        async with self._entry_lock.held():
            if not self._entry_lock.entries:
                await self._open()
            self._entry_lock.entries += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._entry_lock.held(shielded=True):
            self._entry_lock.entries -= 1
            if not self._entry_lock.entries:
                # Not shielded here: the lifespan may hold cancel scopes, which must close in order.
                await self._exits.aclose()

    if not TYPE_CHECKING:  # Type checkers go on refusing a plain `with`.

        def __enter__(self):
            raise ConfigurationError(
                "the app is entered with `async with`. Synchronous code enters nothing, and "
                "makes its calls through `.sync`, as in `app.sync.list_queues()`."
            )

        def __exit__(self, *_): ...

    async def _open(self) -> None:
        runtime = self._runtime
        async with AsyncExitStack() as exits:
            runtime.open_store = store = await Store.open(self._locate(), self._settings)
            watch = forever("stalled waits", partial(warn_of_stalled_waits, store))
            exits.push_async_callback(self._close_store, store, watch)
            if self._lifespan:
                with runtime.clean_context.adopting_changes():
                    runtime.deps = await exits.enter_async_context(self._make_deps(self._lifespan))
            self._exits = exits.pop_all()

    def _configuration(self) -> Configuration:
        lifespan = partial(self._make_deps, self._lifespan or (lambda: nullcontext()))
        return Configuration(self._locate(), self._settings, lifespan)

    def _make_deps(self, lifespan: Lifespan) -> AbstractAsyncContextManager[Any]:
        made = lifespan(self) if inspect.signature(lifespan).parameters else lifespan()
        if not isinstance(made, AbstractAsyncContextManager):
            raise ConfigurationError(
                "lifespan must make an async context manager. Write it as an `async def` that "
                "yields, and decorate it with @contextlib.asynccontextmanager."
            )
        return made

    async def _close_store(self, store: Store, watch: asyncio.Task[None]) -> None:
        self._runtime.open_store = self._runtime.deps = None
        self._runtime.fan_outs.clear()

        async def close() -> None:
            await stop(watch)
            await store.close()

        await to_the_end(close())

    def worker(
        self,
        queues: Iterable[str] | None = None,
        concurrency: int = 100,
        lease: Duration = 30,
        grace: Duration = 25,
        *,
        threads: int = DEFAULT_THREADS,
        max_memory: int | None = None,
    ) -> "Worker":
        """A worker in this process, for `async with`. No `queues` means all of them.

        Others take over its work after `lease` of silence. On leaving, it waits up to `grace` for
        what is running. Near `max_memory` bytes, or its container's limit, it takes no new work.
        Of the `concurrency` handlers that it takes, `threads` can be sync ones that are running.
        """
        from queuety_async.worker.worker import Worker

        settings = check_settings(queues, concurrency, lease, grace, max_memory, threads)
        return Worker(self, self._runtime, self._schedules.values(), settings)

    def register(self, builder: AnyBuilder) -> AnyBuilder:
        """Check a builder, and let the CLI and the HTTP API start it by name."""
        self._runtime.builders[builder.build().name] = builder
        return builder

    @property
    def registered(self) -> Mapping[str, Startable]:
        """The builders that were given to `register`, by name."""
        return MappingProxyType(self._runtime.builders)

    def middleware(self, hook: AnyMiddleware) -> AnyMiddleware:
        """Wrap every handler in `async def hook(ctx, call_next)`. The first added is outermost."""
        self._runtime.middleware.append(hook)
        return hook

    def thread_middleware(self, hook: AnyThreadHook) -> AnyThreadHook:
        """Wrap every sync handler in `def hook(ctx, call_next)`, inside the handler's thread."""
        if signatures.is_async(hook):
            raise DefinitionError("thread_middleware takes a plain `def`; this one is middleware.")
        self._runtime.thread_hooks.append(hook)
        return hook


def reconfigure(
    app: Queuety,
    find_server: Callable[[], Server] | None = None,
    lifespan: Lifespan | None = None,
    **settings: Any,
) -> Callable[[], None]:
    """For the CLI and the harness, which override what the app was given. Returns the undoing."""
    saved = app._locate, app._lifespan, app._settings
    app._locate, app._lifespan = find_server or app._locate, lifespan or app._lifespan
    app._settings = replace(app._settings, **settings)
    app._runtime.blocking.close()

    def undo() -> None:
        app._locate, app._lifespan, app._settings = saved
        app._runtime.blocking.close()

    return undo


def settings_of(app: Queuety) -> Settings:
    return app._settings
