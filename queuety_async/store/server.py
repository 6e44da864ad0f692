"""Turn a URL into connections to the right Redis node.

Connections never retry by themselves: only `Channel` knows what is safe to send again.
"""

import inspect
import os
import re
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import anyio
from redis.asyncio.connection import (
    AbstractConnection,
    Connection,
    SSLConnection,
    UnixDomainSocketConnection,
    parse_url,
)
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError
from redis.exceptions import ConnectionError as RedisConnectionError

from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError
from queuety_async.store.embedded import EmbeddedServer

Address: TypeAlias = tuple[str, int]

CONNECT_SECONDS = 5
_FORMS = (
    "redis://host:6379/0, rediss://host, unix:///path, redis+cluster://host1,host2, "
    "redis+sentinel://host1,host2/service or 'embedded'"
)


def masked(url: str) -> str:
    url = re.sub(r"(^(?:[\w+]*://)?[^:/@]*:).*@", r"\1***@", url, flags=re.DOTALL)
    return re.sub(r"(password=)[^&]*", r"\1***", url)


async def ask(connection: AbstractConnection, *words: Any) -> Any:
    with anyio.move_on_after(CONNECT_SECONDS):
        await connection.send_command(*words)
        return await connection.read_response()
    raise RedisConnectionError(f"no answer within {CONNECT_SECONDS} s")


class Server:
    """One node, which may send us on to others if it is part of a Cluster."""

    def __init__(self, url: str, settings: dict[str, Any], seeds: list[Address]) -> None:
        self.name = masked(url)
        self._settings = settings
        self._nodes = seeds

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        """Connect to `address`, or else to whichever node is the one to ask."""
        if address or not self._nodes:
            return await self._open(address)
        try:
            return await self._open(self._nodes[0])
        except RedisError:
            self._nodes.append(self._nodes.pop(0))
            raise

    @property
    def choices(self) -> int:
        """How many tries of `connect` reach every node that it knows."""
        return max(1, len(self._nodes))

    def learn(self, addresses: list[Address]) -> None:
        self._nodes = list(dict.fromkeys([*self._nodes, *addresses]))

    async def close(self) -> None:
        pass

    async def _open(self, address: Address | None, **changes: Any) -> AbstractConnection:
        settings = self._settings | changes
        if address:
            settings["host"], settings["port"] = address
        connection: AbstractConnection = settings.pop("connection_class", Connection)(
            **settings
            | {"protocol": 2, "retry": Retry(NoBackoff(), 0), "driver_info": None}
            | {"socket_timeout": None, "decode_responses": False, "health_check_interval": 0}
        )
        try:
            with anyio.move_on_after(CONNECT_SECONDS):
                await connection.connect()  # type: ignore[no-untyped-call]
                return connection
            raise RedisConnectionError(f"no answer within {CONNECT_SECONDS} s")
        except BaseException:
            await connection.disconnect(nowait=True)
            raise


class Sentinel(Server):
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

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        # Each try asks the next sentinel, since one may be cut off and out of date.
        self._nodes.append(self._nodes.pop(0))
        sentinel = await self._open(self._nodes[-1], **self._login)
        try:
            primary = await ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
        finally:
            await sentinel.disconnect(nowait=True)
        if not primary:
            raise RedisConnectionError(f"the sentinel knows no service {self._service!r}")
        return await self._open((primary[0].decode(), int(primary[1])))


class Embedded(Server):
    def __init__(self, embedded: EmbeddedServer) -> None:
        super().__init__("", {"connection_class": UnixDomainSocketConnection}, [])
        self.name = f"the embedded server in {embedded.folder}"
        self._embedded = embedded

    async def connect(self, address: Address | None = None) -> AbstractConnection:
        if "path" in self._settings:
            try:
                return await self._open(None)
            except RedisConnectionError:
                pass  # It has died, and joining again restarts it.
        self._settings["path"] = await anyio.to_thread.run_sync(self._embedded.join)
        return await self._open(None)

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._embedded.leave)


def _address(host: str, default_port: int) -> Address:
    parts = urlsplit(f"//{host}")
    if not parts.hostname:
        raise ValueError("a host is missing")
    return unquote(parts.hostname), parts.port or default_port


def _check_options(settings: dict[str, Any]) -> None:
    classes = (AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection)
    known = {name for each in classes for name in inspect.signature(each.__init__).parameters}
    known |= {"connection_class", "sentinel_username", "sentinel_password"}
    for option in settings.keys() - known:
        raise ValueError(f"it has no option {option!r}.{checks.near_match(option, known)}")


def _from_url(url: str) -> Server:
    scheme, _, rest = url.partition("://")
    transport, _, topology = scheme.lower().partition("+")
    if transport == "unix" and not topology:
        settings: dict[str, Any] = dict(parse_url(url))
        _check_options(settings)
        return Server(url, settings, [])
    if transport not in ("redis", "rediss") or topology not in ("", "cluster", "sentinel"):
        raise ValueError("its scheme is unknown")
    parts = urlsplit(f"//{rest.replace('[', '%5B').replace(']', '%5D')}")
    login, at, hosts = parts.netloc.rpartition("@")
    if "@" in parts.path + parts.query.partition("=")[0] + parts.fragment:
        raise ValueError("write / ? and # in a password as %2F %3F and %23")
    port = 26379 if topology == "sentinel" else 6379
    seeds = [_address(unquote(host), port) for host in hosts.split(",")]
    service, database = "", parts.path.strip("/")
    if topology == "sentinel":
        service, _, database = database.partition("/")
        if not service:
            raise ValueError("it names no service")
    if database and not database.isdecimal():
        raise ValueError("its database is not a number")
    query = urlencode(parse_qsl(parts.query))
    settings = dict(parse_url(f"{transport}://{login}{at}seed/{database}?{query}"))
    _check_options(settings)
    if service:
        return Sentinel(url, settings, seeds, unquote(service))
    return Server(url, settings, seeds)


def locate(url: object) -> Server:
    """The server that `url` names; None stands for $QUEUETY_REDIS_URL, or else `embedded`."""
    source = "the Redis URL" if url is not None else "QUEUETY_REDIS_URL"
    if url is None:
        url = os.environ.get("QUEUETY_REDIS_URL", "embedded")
    if not isinstance(url, str) or not url.strip():
        raise ConfigurationError(f"{source} is {checks.shown(url)}. Give one such as {_FORMS}.")
    if url.strip() == "embedded":
        return Embedded(EmbeddedServer(Path(os.environ.get("QUEUETY_DATA_DIR") or ".queuety")))
    try:
        return _from_url(url.strip())
    except ValueError as error:
        raise ConfigurationError(
            f"{source} {masked(url)!r} cannot be used: {str(error).rstrip('.')}. Write {_FORMS}."
        ) from None


def is_refused_login(error: RedisError) -> bool:
    return isinstance(error, AuthenticationError) or error.status_code in ("NOPERM", "NOAUTH")
