"""Let tasks enter and leave an app one at a time, and from one event loop at a time."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator

import anyio

from queuety_async.model.errors import ConfigurationError


class EntryLock:
    """`entries` counts those inside. Change it only while `held`."""

    def __init__(self) -> None:
        self.entries = 0
        self._held = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()
        self._threads = threading.Lock()

    def _claim(self) -> None:
        loop = asyncio.get_running_loop()
        with self._threads:
            if loop is not self._loop:
                if self.entries or self._held:
                    raise ConfigurationError(
                        "the app is still entered on another event loop. Enter it once, and make "
                        "calls from other threads through `.sync`."
                    )
                self._loop, self._turn = loop, asyncio.Lock()
            self._held += 1

    @contextlib.asynccontextmanager
    async def held(self, shielded: bool = False) -> AsyncGenerator[None]:
        """`shielded` waits for its turn even in a cancelled scope."""
        self._claim()
        try:
            with anyio.CancelScope(shield=shielded):
                await self._turn.acquire()
            try:
                yield
            finally:
                self._turn.release()
        finally:
            self._held -= 1
