"""Open connections to the right Redis node.

Connections never retry by themselves: only `Transport` knows what is safe to send again.
"""

import contextlib
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, NoReturn, TypeAlias
from weakref import WeakKeyDictionary

import anyio
from redis.asyncio.connection import AbstractConnection, Connection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError, ResponseError
from redis.exceptions import ConnectionError as RedisConnectionError

from queuety_async.model.errors import ConfigurationError
from queuety_async.store.connection.credentials import Credentials, Provider
from queuety_async.store.connection.errors import Parser, error_code
from queuety_async.store.embedded.server import EmbeddedServer

Address: TypeAlias = tuple[str, int]

CONNECT_SECONDS = 5
# No CLIENT SETINFO, which costs a round trip and which Redis 7.0 counts as an error.
NO_CLIENT_INFO: dict[str, Any] = (
    {"driver_info": None}
    if "driver_info" in inspect.signature(AbstractConnection.__init__).parameters
    else {"lib_name": None, "lib_version": None}
)
_FIXED_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "parser_class": Parser,
    "retry": Retry(NoBackoff(), 0),
    "socket_timeout": None,
    "decode_responses": False,
    "health_check_interval": 0,
    **NO_CLIENT_INFO,
}


def masked(url: str) -> str:
    url = re.sub(r"([?&]\w*password=)[^&]*", r"\1***", url)
    return re.sub(r"(^(?:[^:/@]*://)?[^:/@]*:).*@", r"\1***@", url, flags=re.DOTALL)


def address_of(connection: AbstractConnection) -> Address:
    return getattr(connection, "host", ""), getattr(connection, "port", 0)


async def ask_all(connection: AbstractConnection, *commands: Sequence[Any]) -> list[Any]:
    """One round trip. A command that Redis refuses has the error as its reply."""
    with anyio.move_on_after(CONNECT_SECONDS):
        await connection.send_packed_command(connection.pack_commands(commands))
        replies = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies
    raise RedisConnectionError(f"no answer within {CONNECT_SECONDS} s")


async def ask(connection: AbstractConnection, *words: Any) -> Any:
    (reply,) = await ask_all(connection, words)
    if isinstance(reply, ResponseError):
        raise reply
    return reply


@contextlib.asynccontextmanager
async def closing(opening: Awaitable[AbstractConnection]) -> AsyncIterator[AbstractConnection]:
    connection = await opening
    try:
        yield connection
    finally:
        await connection.disconnect(nowait=True)


def _stay_closed(connection: AbstractConnection) -> NoReturn:
    raise RedisConnectionError("the connection was closed")


class Server:
    """One node, which may send us on to others if it is part of a Cluster."""

    # Whether it is used only because no server was named.
    is_default = False

    def __init__(self, url: str, settings: dict[str, Any], seeds: list[Address]) -> None:
        self.name = masked(url)
        self._settings = settings
        self._nodes = seeds
        self._credentials: Credentials | None = None
        self._connections = WeakKeyDictionary[AbstractConnection, dict[str, Any]]()

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        """Connect to `address`, or else to whichever node is the one to ask."""
        if address or not self._nodes:
            return await self._open(address)
        first = self._nodes[0]
        try:
            return await self._open(first)
        except RedisError:
            self.ask_last(first)
            raise

    def settings_of(self, connection: AbstractConnection) -> dict[str, Any]:
        """With which any thread or process can connect to the same node."""
        return self._connections[connection]

    def ask_last(self, failed: Address) -> None:
        """A node that is frozen or cut off may still accept connections, so prefer the others."""
        self._nodes.sort(key=lambda node: node == failed)

    @property
    def choices(self) -> int:
        """How many tries of `connect` reach every node that it knows."""
        return max(1, len(self._nodes))

    def learn(self, addresses: list[Address]) -> None:
        self._nodes = list(dict.fromkeys([*self._nodes, *addresses]))

    def log_in_with(self, provider: Provider, timeout: float) -> None:
        if "password" in self._settings:
            raise ConfigurationError(
                f"the URL {self.name} has a password, and credentials= is given too. Drop one."
            )
        self._credentials = Credentials(provider, timeout, self._disconnect)

    def is_hopeless(self, error: Exception) -> bool:
        """Whether the login can only be refused again. A provider may have a newer one."""
        if isinstance(error, AuthenticationError):
            return not self._credentials
        return error_code(error) == "NOPERM"

    async def close(self) -> None:
        if self._credentials:
            await self._credentials.close()

    async def _disconnect(self, unless_at: Address | None = None) -> None:
        """Their users connect again, and resend what was in flight."""
        for connection in list(self._connections):
            if address_of(connection) != unless_at:
                await connection.disconnect(nowait=True)

    async def _open(self, address: Address | None) -> AbstractConnection:
        login = await self._credentials.get() if self._credentials else {}
        try:
            connection = await self._dial(address, **login)
        except AuthenticationError:
            if self._credentials:
                self._credentials.forget(login)
            raise
        place = {"host": address[0], "port": address[1]} if address else {}
        self._connections[connection] = self._settings | login | place
        return connection

    async def _dial(self, address: Address | None, **changes: Any) -> AbstractConnection:
        settings = self._settings | changes | _FIXED_OPTIONS
        if address:
            settings["host"], settings["port"] = address
        connection: AbstractConnection = settings.pop("connection_class", Connection)(**settings)
        try:
            with anyio.move_on_after(CONNECT_SECONDS):
                await connection.connect()  # type: ignore[no-untyped-call]
                # Or a send would quietly reopen it, to an old primary or with an old token.
                connection.redis_connect_func = _stay_closed
                return connection
            raise RedisConnectionError(f"no answer within {CONNECT_SECONDS} s")
        except BaseException:
            await connection.disconnect(nowait=True)
            raise


class Embedded(Server):
    def __init__(self, embedded: EmbeddedServer, is_default: bool = False) -> None:
        super().__init__("", {"connection_class": UnixDomainSocketConnection}, [])
        self.name = f"the embedded server in {embedded.folder}"
        self.is_default = is_default
        self._embedded = embedded

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        if "path" in self._settings:
            try:
                return await self._open(None)
            except RedisConnectionError:
                pass  # It has died, and joining again restarts it.
        self._settings["path"] = await anyio.to_thread.run_sync(self._embedded.join)
        return await self._open(None)

    def log_in_with(self, provider: Provider, timeout: float) -> None:
        """It has no login, so an app that is written for production runs on it unchanged."""

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._embedded.leave)
