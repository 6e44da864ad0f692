"""What an app holds for its blocking calls: a store of their own, which the first one opens."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import anyio
from msgspec.structs import replace

from queuety_async.kernel.blocking import loop
from queuety_async.kernel.runs.stalls import warn_of_stalled_waits
from queuety_async.model.errors import StoreUnavailable
from queuety_async.store.background import detached, forever, stop
from queuety_async.store.connection.server import Server
from queuety_async.store.settings import Settings
from queuety_async.store.store import Store

if TYPE_CHECKING:
    from queuety_async.store.direct import DirectLine

Result = TypeVar("Result")


class Configuration(NamedTuple):
    server: Server
    settings: Settings
    lifespan: Callable[[], AbstractAsyncContextManager[Any]]


class BlockingClient:
    configuration: Callable[[], Configuration]

    def __init__(self) -> None:
        # The harness watches each store for calls that wait.
        self.on_open: Callable[[Store], None] = lambda store: None
        self._reset()

    def _reset(self) -> None:
        self.store: Store | None = None
        # Its user holds `line_in_use`. Other threads go by the loop, and share round trips there.
        self.line: DirectLine | None = None
        self._deps: asyncio.Future[Any] | None = None
        self._exits = AsyncExitStack()
        self._opening = asyncio.Lock()
        self.line_in_use = threading.Lock()

    def store_here(self) -> Store | None:
        return self.store if loop.is_here() else None

    def run(self, call: Coroutine[Any, Any, Result]) -> Result:
        return loop.run(call if self.store else self._once_open(call), loop.shared())

    async def _once_open(self, call: Coroutine[Any, Any, Result]) -> Result:
        with contextlib.closing(call):
            if self.store is None:
                await self._open()
            return await call

    async def _open(self) -> None:
        _clients.add(self)
        server, settings, self._lifespan = self.configuration()
        settings = replace(settings, is_punctual=True)
        with anyio.move_on_after(settings.call_timeout):
            async with self._opening:
                if self.store is None:
                    self._keep(await Store.open(server, settings), settings)
                return
        raise StoreUnavailable(
            f"cannot reach Redis at {server.name}: no answer within {settings.call_timeout:g} s."
        )

    def _keep(self, store: Store, settings: Settings) -> None:
        from queuety_async.store import direct

        self._exits.push_async_callback(store.close)
        if direct.is_worthwhile(store, settings):
            self.line = direct.DirectLine(store, settings, partial(loop.run, loop=store.loop))
            self._exits.push_async_callback(self.line.close)
        watch = forever("stalled waits", partial(warn_of_stalled_waits, store))
        self._exits.push_async_callback(stop, watch)
        self.on_open(store)
        self.store = store

    async def deps(self) -> Any:
        """What the lifespan yields belongs to one loop, so a guard on this one needs its own."""
        if self._deps is None:
            self._deps = asyncio.get_running_loop().create_future()
            self._exits.push_async_callback(stop, detached(self._live(self._deps), "queuety deps"))
        return await asyncio.shield(self._deps)

    async def _live(self, deps: asyncio.Future[Any]) -> None:
        try:
            async with self._lifespan() as made:
                deps.set_result(made)
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Future()
        except Exception as error:
            if deps.done():
                raise
            self._deps = None
            deps.set_exception(error)

    def close(self) -> None:
        """The next call opens it again."""
        if self in _clients:
            with self.line_in_use:
                loop.run(self._close(), loop.shared())

    async def _close(self) -> None:
        async with self._opening:
            try:
                await self._exits.aclose()
            finally:
                self.store = self.line = self._deps = None
                _clients.discard(self)


_clients: set[BlockingClient] = set()


@atexit.register
def _close_all() -> None:
    for client in list(_clients):
        # Leaving an embedded server takes a thread, which may be refused by now. Its reaper sees.
        with contextlib.suppress(RuntimeError):
            client.close()


def _start_afresh() -> None:
    """A new store has its own connections, sender's id and supply of ids."""
    while _clients:
        client = _clients.pop()
        loop.inherited.append(dict(vars(client)))
        client._reset()


loop.after_fork(_start_afresh)
