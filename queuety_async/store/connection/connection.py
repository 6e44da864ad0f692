"""One connection to whichever node holds a shard, for one task at a time."""

import asyncio
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import AskError, MovedError, RedisError, ResponseError, TryAgainError
from redis.exceptions import TimeoutError as RedisTimeoutError

from queuety_async.store.connection.server import Address, Server, address_of
from queuety_async.store.connection.wire import Wire, pack_command

SILENT_SECONDS = 5
_BYTES_A_SECOND, _FEWEST_BYTES_A_SECOND, _MOST_BUFFERED = 1_000_000, 10_000, 8_000_000


class ShardConnection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.address: Address | None = None
        self.settings: dict[str, Any] = {}
        self._connection: AbstractConnection | None = None
        self._wire: Wire | None = None
        self._waiting: asyncio.Task[Any] | None = None
        self._sent = self._silent_seconds = 0
        self._progress = (0, 0)
        # What the system has buffered shows no progress, so it is given time by its size.
        self._bytes_a_second = _BYTES_A_SECOND
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_connected

    async def connect(self) -> AbstractConnection:
        if self._connection is None or not self._connection.is_connected:
            self._connection = await self.server.connect(self.address)
            self.settings, self._wire = self.server.settings_of(self._connection), None
        return self._connection

    async def exchange(self, packed: bytes) -> Any:
        """Send a packed command on the open connection, and read its reply.

        After the first, redis-py no longer reads that connection. A timer for each exchange would
        slow a lone call, so one watchdog looks once a second for an exchange that has gone silent.
        """
        connection, task = self._connection, asyncio.current_task()
        assert connection and task
        self._wire = wire = self._wire or Wire(connection)
        self._waiting, self._silent_seconds, self._sent = task, 0, len(packed)
        if not self._watchdog:
            self._watchdog = task.get_loop().call_later(1, self._watch)
        try:
            wire.send(packed)
            return await wire.read()
        except ResponseError:
            raise
        except BaseException as error:
            await connection.disconnect(nowait=True)
            is_cancelled = isinstance(error, asyncio.CancelledError)
            if is_cancelled and self._has_gone_silent() and task.uncancel() == 0:
                if self._sent > self._bytes_a_second // 4:
                    self._bytes_a_second = max(self._bytes_a_second // 4, _FEWEST_BYTES_A_SECOND)
                raise RedisTimeoutError("the connection went silent") from None
            raise
        finally:
            self._waiting = None

    def _has_gone_silent(self) -> bool:
        buffered = min(self._sent, _MOST_BUFFERED)
        return self._silent_seconds > SILENT_SECONDS + buffered // self._bytes_a_second

    def _watch(self) -> None:
        self._watchdog = None
        if self._waiting and self._wire:
            before, self._progress = self._progress, self._wire.progress
            self._silent_seconds = self._silent_seconds + 1 if before == self._progress else 1
            if self._has_gone_silent():
                self._waiting.cancel()
            else:
                self._watchdog = self._waiting.get_loop().call_later(1, self._watch)

    async def ask(self, *words: Any) -> Any:
        return await self.exchange(pack_command(words))

    async def recover(self, error: RedisError) -> None:
        """Prepare for the next try: go where the slot went, or ask afresh where it is."""
        if isinstance(error, MovedError):
            # A node that does not know its own address gives only the port.
            host = error.host or getattr(self._connection, "host", "")
            self.address = (host, error.port)
        elif isinstance(error, AskError | TryAgainError):
            return  # The slot is migrating; it will answer, or redirect us, when that ends.
        else:
            if self._connection:
                self.server.ask_last(address_of(self._connection))
            self.address = None
        await self.close()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        if connection:
            await connection.disconnect(nowait=True)
