"""A store whose calls the calling thread sends by itself, on a blocking connection.

Handing a call to an event loop in another thread costs more than the round trip to a near Redis.
Only an exchange that goes well happens here. After anything else the transport takes over on its
loop, and resends the batch under the same sequence number.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

import redis.connection
from redis.exceptions import RedisError, ResponseError

from queuety_async.store.background import stop
from queuety_async.store.connection.connection import SILENT_SECONDS
from queuety_async.store.connection.server import NO_CLIENT_INFO
from queuety_async.store.layout import Layout
from queuety_async.store.settings import Settings
from queuety_async.store.store import Store
from queuety_async.store.transport.batch import FULL, Batch

Result = TypeVar("Result")
Run = Callable[[Coroutine[Any, Any, None]], None]


class DirectStore(Store):
    """For one thread at a time. It is a sender of its own."""

    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store.server, settings, Layout(1, is_stored=True))
        self._seconds = min(settings.call_timeout / 2, SILENT_SECONDS)
        self._transport = self.shards[0].transport
        self._batches = self.shards[0].batcher.leave_to_caller()
        self._connection: Any = None
        self._connected_with: dict[str, Any] | None = None
        self._is_in_step = True
        self._on_loop: asyncio.Task[None] | None = None

    @classmethod
    def beside(cls, store: Store, settings: Settings) -> Self | None:
        """None where the hand-over is the lesser cost, beside that of more connections or waits."""
        return None if len(store.shards) > 1 or settings.durability else cls(store, settings)

    def drive(self, call: Coroutine[Any, Any, Result], on_loop: Run) -> Result:
        try:
            while True:
                call.send(None)
                while self._batches:
                    self._deliver(self._batches.popleft(), on_loop)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        finally:
            self._batches.clear()
            call.close()

    def _deliver(self, batch: Batch, on_loop: Run) -> None:
        transport, may_have_run = self._transport, False
        if not self._is_in_step:
            self._disconnect()
            on_loop(self._wait_for_loop())
        # Until the end, since Ctrl-C may leave a reply unread or the loop still at work.
        self._is_in_step, sequence = False, transport.next_sequence()
        # The transport's own connection is closed for a failover, or for a new login.
        if transport.connection.is_connected and batch.load < FULL:
            try:
                connection = self._connect()
                may_have_run = True
                packed = transport.pack(batch, sequence, batch.packed_calls())
                connection.send_packed_command([packed], check_health=False)
                transport.resolve(batch, sequence, connection.read_response(), self._batches)
                self._is_in_step = True
                return
            except RedisError as error:
                self._disconnect()
                may_have_run &= not isinstance(error, ResponseError)
        on_loop(self._take_over(batch, sequence, may_have_run))
        self._is_in_step = True

    async def _take_over(self, batch: Batch, sequence: int, may_have_run: bool) -> None:
        self._on_loop = asyncio.current_task()
        await self._transport.send(batch, sequence, deque(), may_have_run)

    async def _wait_for_loop(self) -> None:
        if self._on_loop:
            await stop(self._on_loop)
        await self._transport.connection.close()

    def _connect(self) -> Any:
        settings = self._transport.connection.settings
        if settings is not self._connected_with:
            self._disconnect()
            options: dict[str, Any] = settings | NO_CLIENT_INFO
            options |= {"protocol": 2, "decode_responses": False}
            options |= {"socket_timeout": self._seconds, "socket_connect_timeout": self._seconds}
            kind = options.pop("connection_class", redis.connection.Connection).__name__
            self._connection = getattr(redis.connection, kind)(**options)
            self._connection.connect()
            self._connected_with = settings
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection, self._connected_with = self._connection, None, None
        if connection:
            connection.disconnect()

    async def close(self) -> None:
        """The server is the other store's to close."""
        self._disconnect()
        await self.shards[0].close(self._seconds)
