"""Take over a connection that redis-py has opened, and hand on its replies as they arrive.

Its own reading and writing go through eight coroutines, which is a tenth of a lone call.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis
from redis.exceptions import ConnectionError as RedisConnectionError

from queuety_async.store.connection.errors import Parser

pack_command: Callable[[Any], bytes] = hiredis.pack_command


class Wire(asyncio.Protocol):
    """`takes` sees each reply first, and says if that is the end of it."""

    def __init__(self, connection: Any, takes: Callable[[Any], bool] | None = None) -> None:
        self._transport: asyncio.Transport = connection._writer.transport
        self._transport.set_protocol(self)
        self._takes = takes
        self._reader = hiredis.Reader(replyError=Parser.parse_error)
        self._loop = asyncio.get_running_loop()
        self._unread = deque[Any]()
        self._arrival: asyncio.Future[None] | None = None
        self._reads = 0

    @property
    def progress(self) -> tuple[int, int]:
        """The reads so far, and the bytes that are still to be written."""
        transport = self._transport
        return self._reads, 0 if transport.is_closing() else transport.get_write_buffer_size()

    def send(self, packed: bytes) -> None:
        if self._transport.is_closing():
            raise RedisConnectionError("the connection was closed")
        self._transport.write(packed)

    async def read(self) -> Any:
        """Raises a reply that is an error, and the loss of the connection."""
        if not self._unread:
            self._arrival = self._loop.create_future()
            await self._arrival
        if isinstance(reply := self._unread.popleft(), Exception):
            raise reply
        return reply

    def data_received(self, data: bytes) -> None:
        self._reads += 1
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                if not (self._takes and self._takes(reply)):
                    self._arrive(reply)
        except hiredis.ProtocolError as error:
            self._arrive(RedisConnectionError(f"what answered is not Redis: {error}"))
        except Exception as error:
            self._arrive(error)

    def connection_lost(self, error: Exception | None) -> None:
        self._arrive(RedisConnectionError(str(error or "the connection was closed")))

    def _arrive(self, reply: Any) -> None:
        self._unread.append(reply)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
