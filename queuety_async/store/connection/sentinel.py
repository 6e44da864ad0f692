"""Follow the primary of a service that sentinels watch.

A primary that is being replaced takes writes for some seconds more, and they are lost. The
sentinel that leads a failover says so before it promotes the replica, so this listens to all of
them, and keeps away from the old primary from then on.
"""

import asyncio
import contextlib
from functools import partial
from typing import Any

import anyio
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoPermissionError, RedisError

from queuety_async.model.logs import log
from queuety_async.store.background import detached, forever, stop
from queuety_async.store.connection.server import Address, Server, address_of, ask, ask_all, closing

# Until then, a sentinel other than the one that announced a switch may name the old primary.
_SENTINELS_AGREE_SECONDS = 3
# A promotion takes about a second. The limit is for a leader that dies halfway.
_PROMOTION_SECONDS = 5
_HEAD_START_SECONDS = 0.25
_QUIET_SECONDS = 2.5

_SWITCHED, _BEGUN, _PROMOTED = "+switch-master", "+elected-leader", "+promoted-slave"
_ABORTED = ("-failover-abort-no-good-slave", "-failover-abort-slave-timeout")


class Sentinel(Server):
    """Its nodes are the sentinels."""

    def __init__(
        self, url: str, settings: dict[str, Any], seeds: list[Address], service: str
    ) -> None:
        self._login = {
            "username": settings.pop("sentinel_username", None),
            "password": settings.pop("sentinel_password", None),
            "db": 0,
        }
        super().__init__(url, settings, seeds)
        self._service = service
        self._listeners: list[asyncio.Task[None]] = []
        self._unreachable: set[Address] = set()
        self._announced: Address | None = None
        self._announced_until = 0.0
        self._outgoing: Address | None = None
        self._outgoing_until = 0.0

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        self._listeners = self._listeners or [
            forever("sentinel", partial(self._listen, each)) for each in self._nodes
        ]
        while True:
            while self._is_promoting():
                await asyncio.sleep(0.02)
            connection = await self._open(self._just_announced() or await self._primary())
            # News may have come while it was being opened.
            overtaken = self._just_announced() not in (None, address_of(connection))
            if not overtaken and not self._is_promoting():
                return connection
            await connection.disconnect(nowait=True)

    async def _open(self, address: Address | None) -> AbstractConnection:
        """A sentinel that is out of date may name a replica, which would answer with old data."""
        connection = await super()._open(address)
        try:
            (about,) = await ask_all(connection, ("INFO", "replication"))
            if isinstance(about, bytes) and b"role:slave" in about:
                raise RedisConnectionError("the node that a sentinel names is a replica")
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def close(self) -> None:
        await asyncio.gather(*map(stop, self._listeners))
        await super().close()

    def _is_promoting(self) -> bool:
        return anyio.current_time() < self._outgoing_until

    def _just_announced(self) -> Address | None:
        return self._announced if anyio.current_time() < self._announced_until else None

    async def _primary(self) -> Address:
        """The first answer. Each sentinel gets a head start, so a frozen one costs only that."""
        # They take turns to be first, since one may be cut off and out of date.
        self._nodes.append(self._nodes.pop(0))
        unasked = sorted(self._nodes, key=self._unreachable.__contains__)
        asking: set[asyncio.Task[Address | RedisError]] = set()
        failures: list[RedisError] = []
        try:
            while unasked or asking:
                if unasked:
                    asking.add(detached(self._ask(unasked.pop(0)), "queuety sentinel question"))
                done, asking = await asyncio.wait(
                    asking, timeout=_HEAD_START_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for answer in (task.result() for task in done):
                    if not isinstance(answer, RedisError):
                        return answer
                    failures.append(answer)
        finally:
            for task in asking:
                task.cancel()
        # What a sentinel said tells more than another's absence.
        raise min(failures, key=lambda error: type(error) is RedisConnectionError)

    async def _ask(self, address: Address) -> Address | RedisError:
        try:
            async with closing(self._dial(address, **self._login)) as sentinel:
                primary = await ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
        except RedisError as error:
            return error
        if not primary:
            return RedisError(f"the sentinel knows no service {self._service!r}")
        return primary[0].decode(), int(primary[1])

    async def _listen(self, address: Address) -> None:
        while True:
            try:
                async with closing(self._dial(address, **self._login)) as sentinel:
                    await ask(sentinel, "SUBSCRIBE", _SWITCHED)
                    self._unreachable.discard(address)
                    await sentinel.send_command("SUBSCRIBE", _BEGUN, _PROMOTED, *_ABORTED)
                    await self._follow(sentinel)
            except (RedisError, ValueError) as error:
                if address not in self._unreachable:
                    self._unreachable.add(address)
                    at = f"{address[0]}:{address[1]}"
                    log.warning("sentinel_unreachable", at=at, error=str(error))
            await asyncio.sleep(1)

    async def _follow(self, sentinel: AbstractConnection) -> None:
        was_quiet = False
        while True:
            # An ACL may grant only the switch, which is then all that is heard.
            with contextlib.suppress(NoPermissionError):
                reply = await sentinel.read_response(timeout=_QUIET_SECONDS)
                if reply is None and was_quiet:
                    raise RedisConnectionError("it has gone silent")
                if was_quiet := reply is None:
                    # As good as PING, and needs no further right.
                    await sentinel.send_command("SUBSCRIBE", _SWITCHED)
                elif reply[0] == b"message":
                    await self._hear(reply[1].decode(), reply[2].decode().split())

    async def _hear(self, event: str, words: list[str]) -> None:
        if event == _SWITCHED:
            service, _, _, host, port = words
        elif event == _PROMOTED:
            _, _, host, port, _, service, _, _ = words
        else:
            _, service, host, port = words
        if service != self._service:
            return
        node, now = (host, int(port)), anyio.current_time()
        if event == _BEGUN:
            self._outgoing, self._outgoing_until = node, now + _PROMOTION_SECONDS
            self._announced_until = 0
            await self._disconnect()
        elif event in _ABORTED:
            self._outgoing_until = 0
        # Otherwise it is late news of the failover before this one.
        elif node != self._outgoing or not self._is_promoting():
            self._announced, self._announced_until = node, now + _SENTINELS_AGREE_SECONDS
            self._outgoing_until = 0
            await self._disconnect(unless_at=node)
