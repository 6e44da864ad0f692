"""Send one call from the calling thread, on a blocking connection.

Handing a call to an event loop in another thread costs more than the round trip to a near Redis.
Only an exchange that goes well happens here. After anything else a transport takes over on the
loop, and resends the call under the same sequence number.
"""

import asyncio
import math
import secrets
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any

import hiredis
import redis.connection
from redis.exceptions import RedisError

from queuety_async.model import codec, limits
from queuety_async.store.background import stop
from queuety_async.store.connection.connection import SILENT_SECONDS
from queuety_async.store.connection.server import NO_CLIENT_INFO
from queuety_async.store.connection.wire import pack_command
from queuety_async.store.layout import Layout
from queuety_async.store.settings import Settings
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store
from queuety_async.store.transport.batch import FULL, Batch, Call, Operation, Reply, pack
from queuety_async.store.transport.transport import Opening

OnLoop = Callable[[Coroutine[Any, Any, Any]], Any]

_TWO_WORDS = b"$%d\r\n%b\r\n" * 2
_TWO_EMPTY_WORDS = _TWO_WORDS % (0, b"", 0, b"")


def _batch_of(operation: Operation[Any], lane: str, created: float = 0) -> Batch:
    batch = Batch(created)
    batch.operations, batch.lanes = {operation}, {lane}
    return batch


def is_worthwhile(store: Store, settings: Settings) -> bool:
    """With more shards it would take many connections, and `durability` takes far longer."""
    return len(store.shards) == 1 and not settings.durability


class DirectLine:
    """For one thread at a time. It is a sender of its own, to a namespace of one shard."""

    def __init__(self, store: Store, settings: Settings, on_loop: OnLoop) -> None:
        self.shard = Shard(store.server, 0, secrets.token_hex(8), Layout(1, True), settings)
        self._transport, self._on_loop = self.shard.transport, on_loop
        self._seconds = min(settings.call_timeout / 2, SILENT_SECONDS)
        self._connection: Any = None
        self._connected_with: dict[str, Any] | None = None
        self._taking_over: asyncio.Task[Any] | None = None
        # False during a call, since Ctrl-C may leave a reply unread or the loop still at work.
        self._is_in_step = True
        self._start_of = lru_cache(maxsize=256)(self._make_start)

    def _make_start(self, operation: Operation[Any], lane: str) -> tuple[Opening, bytes]:
        """All of the command that is the same for each call, which leaves its last two words."""
        opening = self._transport.opening(_batch_of(operation, lane))
        return opening, pack_command((*opening.words, b"", b"")).removesuffix(_TWO_EMPTY_WORDS)

    def call(self, operation: Operation[Reply], arguments: tuple[Any, ...], lane: str) -> Reply:
        transport, began = self._transport, time.monotonic()
        packed = pack((operation.name, *arguments))
        if len(packed) > limits.COMMIT_BYTES:
            raise codec.too_large_to_commit()
        if not self._is_in_step:
            self._on_loop(self._reset())
        self._is_in_step, sequence, was_sent = False, transport.next_sequence(), False
        # The transport's own connection is closed for a failover, or for a new login.
        if transport.connection.is_connected and len(packed) < FULL:
            try:
                if transport.connection.settings is not self._connected_with:
                    self._connect(transport.connection.settings)
                opening, start = self._start_of(operation, lane)
                header, was_sent = transport.header(opening, sequence), True
                self._socket.sendall(
                    start + _TWO_WORDS % (len(header), header, len(packed), packed)
                )
                replies = self._read()
                if type(replies) is list and type(replies[1]) is bytes:
                    transport.take_summary(sequence, replies[0])
                    self._is_in_step = True
                    return operation.decode(replies[1])
                was_sent = type(replies) is list or str(replies).startswith("ERR")
            except (RedisError, OSError, hiredis.ProtocolError):
                self._disconnect()
        batch = _batch_of(operation, lane, began)
        reply: asyncio.Future[Reply] = self._on_loop(
            self._resend(batch, packed, sequence, was_sent)
        )
        self._is_in_step = True
        return reply.result()

    def _read(self) -> Any:
        while data := self._socket.recv(256):
            self._reader.feed(data)
            if (reply := self._reader.gets()) is not False:
                return reply
        raise ConnectionResetError

    async def _resend(
        self, batch: Batch, packed: bytes, sequence: int, may_have_run: bool
    ) -> asyncio.Future[Any]:
        self._taking_over, reply = asyncio.current_task(), asyncio.Future[Any]()
        (operation,) = batch.operations
        batch.calls.append(Call(operation, packed, [reply]))
        await self._transport.send(batch, sequence, deque(), may_have_run)
        return reply

    async def _reset(self) -> None:
        self._disconnect()
        if self._taking_over:
            await stop(self._taking_over)
        await self._transport.connection.close()

    def _connect(self, settings: dict[str, Any]) -> None:
        """redis-py does TLS and the login. Its reading and writing would cost too much."""
        self._disconnect()
        options: dict[str, Any] = settings | NO_CLIENT_INFO
        options |= {"socket_timeout": self._seconds, "socket_connect_timeout": self._seconds}
        kind = options.pop("connection_class", redis.connection.Connection).__name__
        self._connection = getattr(redis.connection, kind)(**options | {"protocol": 2})
        self._connection.connect()
        self._socket, self._reader = self._connection._sock, hiredis.Reader()
        if type(self._socket) is socket.socket:
            # Python's own timeout would poll before each write and each read.
            self._socket.settimeout(None)
            timeval = struct.pack("ll", *divmod(math.ceil(self._seconds * 1e6), 1_000_000))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, timeval)
        self._connected_with = settings

    def _disconnect(self) -> None:
        connection, self._connection, self._connected_with = self._connection, None, None
        if connection:
            connection.disconnect()

    async def close(self) -> None:
        self._disconnect()
        await self.shard.close(self._seconds)
