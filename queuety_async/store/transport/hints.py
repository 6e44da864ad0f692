"""Hear from one shard that something changed, on one connection shared by all who wait.

Hints can be lost, so every listener is also told to read again after each reconnection and at
a slow interval.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from types import TracebackType
from typing import Any, Self

import anyio
import msgspec
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import MovedError, RedisError, ResponseError

from queuety_async.model.errors import QueuetyError
from queuety_async.model.logs import log
from queuety_async.store.background import detached, forever, stop
from queuety_async.store.connection.connection import SILENT_SECONDS, ShardConnection
from queuety_async.store.connection.errors import error_code
from queuety_async.store.connection.server import CONNECT_SECONDS
from queuety_async.store.connection.wire import Wire, pack_command
from queuety_async.store.keys import Keys
from queuety_async.store.operations.views import RunView

_READ_AGAIN_SECONDS = 30


class Change(msgspec.Struct, array_like=True, gc=False):
    """A run or job changed. If the run reached `wanted`, `events` says when."""

    subject: str
    wanted: str | None = None
    events: int = 0
    view: RunView | None = None


class WorkHint(msgspec.Struct):
    lanes: list[str] = []
    revoked: list[str] = []
    upkeep_in_ms: int | None = None
    waking: bool = False


_read_changes = msgspec.msgpack.Decoder(list[Change]).decode
_read_work = msgspec.msgpack.Decoder(WorkHint).decode


async def subscribe(ask: Callable[..., Awaitable[Any]], channels: Sequence[str]) -> bool:
    """Returns whether it is sharded, once Redis has subscribed it to all the channels.

    An ACL is no reason for plain pub/sub: other users would go on publishing the sharded way.
    """
    try:
        await ask("SSUBSCRIBE", *channels)
    except ResponseError as error:
        if error_code(error) != "ERR":
            raise
        await ask("SUBSCRIBE", *channels)
        return False
    return True


class Subscription:
    """Collects the changes to one run or job while it is entered."""

    __slots__ = ("_changes", "_future", "_hints", "_subject")

    def __init__(self, hints: "Hints", subject: str) -> None:
        self._hints = hints
        self._subject = subject
        self._changes: list[Change] = []
        self._future: asyncio.Future[None] | None = None

    def __enter__(self) -> Self:
        self._hints.subscriptions.setdefault(self._subject, set()).add(self)
        self._hints.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        others = self._hints.subscriptions[self._subject]
        others.remove(self)
        if not others:
            del self._hints.subscriptions[self._subject]

    def tell(self, change: Change) -> None:
        if change.wanted is not None or not self._changes:
            self._changes.append(change)
        if self._future and not self._future.done():
            self._future.set_result(None)

    async def changes(self) -> list[Change]:
        """Wait for the changes since the last call. A bare one only says to read again."""
        if not self._changes:
            self._future = self._hints.loop.create_future()
            await self._future
        changes, self._changes = self._changes, []
        return changes


class Hints:
    def __init__(self, connection: ShardConnection, keys: Keys, client: str) -> None:
        self.loop = asyncio.get_running_loop()
        self.subscriptions: dict[str, set[Subscription]] = {}
        self.on_listen: Callable[[], object] | None = None
        self._connection = connection
        self._own_channel = keys.named("client", client)
        self._work_channel = keys.named("work", "")
        self._workers: list[Callable[[WorkHint | None], None]] = []
        self._task: asyncio.Task[None] | None = None
        self._heard = self._closed = False

    def listen(self, subject: str) -> Subscription:
        return Subscription(self, subject)

    def start(self) -> None:
        if not self._task and not self._closed:
            self._task = forever("hints", self._subscribe_forever)
        if self.on_listen:
            self.on_listen()

    async def add_worker(self, tell: Callable[[WorkHint | None], None]) -> None:
        """`tell` gets None when hints may have been missed."""
        self._workers.append(tell)
        if len(self._workers) == 1:
            await self._stop()
        self.start()

    def remove_worker(self, tell: Callable[[WorkHint | None], None]) -> None:
        self._workers.remove(tell)

    async def close(self) -> None:
        self._closed = True
        await self._stop()
        self._read_again()

    async def _stop(self) -> None:
        if self._task:
            await stop(self._task)
            self._task = None
        await self._connection.close()

    def _read_again(self) -> None:
        for subject, subscriptions in self.subscriptions.items():
            for subscription in subscriptions:
                subscription.tell(Change(subject))

    async def _subscribe_forever(self) -> None:
        failures = 0
        await self._connection.close()
        while True:
            began = self.loop.time()
            try:
                await self._subscribe(await self._connection.connect())
            except (RedisError, QueuetyError, ValueError) as error:
                failures = 1 if self.loop.time() - began > SILENT_SECONDS else failures + 1
                if failures == 3:
                    log.warning(
                        "hints_unavailable", at=self._connection.server.name, error=str(error)
                    )
                await self._connection.recover(
                    error if isinstance(error, MovedError) else RedisError()
                )
                if failures > 2:
                    self._missed()
                    await asyncio.sleep(min(0.02 * failures**2, 1) * random.uniform(0.5, 1))

    def _missed(self) -> None:
        self._read_again()
        for tell in self._workers:
            tell(None)

    async def _subscribe(self, connection: AbstractConnection) -> None:
        wire = Wire(connection, self._take_message)

        async def ask(*words: str) -> Any:
            with anyio.move_on_after(CONNECT_SECONDS):
                wire.send(pack_command(words))
                return await wire.read()
            raise RedisError(f"no answer within {CONNECT_SECONDS} s")

        await subscribe(ask, [self._own_channel, *([self._work_channel] if self._workers else [])])
        self._missed()
        pinger = detached(self._ping(connection, wire), "queuety hints ping")
        try:
            while True:
                try:
                    if (await wire.read())[0] == b"sunsubscribe":
                        raise RedisError("the shard has moved")
                except ResponseError as error:
                    # While its disk fails, Redis answers a ping so.
                    if error_code(error) != "MISCONF":
                        raise
        finally:
            pinger.cancel()

    def _take_message(self, reply: Any) -> bool:
        self._heard = True
        if type(reply) is not list or reply[0] not in (b"smessage", b"message"):
            return False
        if reply[1].decode() == self._work_channel:
            hint = _read_work(reply[2])
            for tell in self._workers:
                tell(hint)
            return True
        for change in _read_changes(reply[2]):
            for subscription in self.subscriptions.get(change.subject, ()):
                subscription.tell(change)
        return True

    async def _ping(self, connection: AbstractConnection, wire: Wire) -> None:
        """Close a connection that has gone silent, which makes its reader reconnect."""
        read_at = self.loop.time()
        try:
            while True:
                self._heard = False
                await asyncio.sleep(SILENT_SECONDS / 2)
                if not self._heard and connection.is_connected:
                    wire.send(pack_command(("PING",)))
                    await asyncio.sleep(SILENT_SECONDS)
                if not self._heard:
                    return await connection.disconnect(nowait=True)
                if self.loop.time() - read_at > _READ_AGAIN_SECONDS:
                    read_at = self.loop.time()
                    self._read_again()
        except RedisError:
            return None  # The reader meets the same failure.
