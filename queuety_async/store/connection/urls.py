"""Turn a URL into the server that it names."""

import inspect
import os
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from redis.asyncio.connection import Connection, parse_url

from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError
from queuety_async.store.connection import environment
from queuety_async.store.connection.sentinel import Sentinel
from queuety_async.store.connection.server import Address, Embedded, Server, masked
from queuety_async.store.embedded.server import EmbeddedServer

_SYNONYMS = {"valkey": "redis", "valkeys": "rediss"}
_FORMS = (
    "redis://host:6379/0, rediss://host, unix:///path, redis+cluster://host1,host2, "
    "redis+sentinel://host1,host2/service or 'embedded'"
)


def _address(host: str, default_port: int) -> Address:
    parts = urlsplit(f"//{host}")
    if not parts.hostname:
        raise ValueError("a host is missing")
    try:
        return unquote(parts.hostname), parts.port or default_port
    except ValueError:
        # The parser's own message quotes the text, which may be the start of a password.
        raise ValueError("its port is not a number up to 65535") from None


def _check_options(settings: dict[str, Any], *extra: str) -> None:
    classes = settings.get("connection_class", Connection).__mro__[:-1]  # `object` is slow.
    known = {name for each in classes for name in inspect.signature(each.__init__).parameters}
    known |= {"connection_class", *extra}
    for option in settings.keys() - known:
        raise ValueError(f"it has no option {option!r}.{checks.near_match(option, known)}")


def _from_url(url: str) -> Server:
    scheme, _, rest = url.partition("://")
    transport, _, topology = scheme.lower().partition("+")
    transport = _SYNONYMS.get(transport, transport)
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
    _check_options(settings, *(("sentinel_username", "sentinel_password") if service else ()))
    if transport == "rediss":
        # Before 6.0, redis-py accepts a certificate for any name.
        verifies = settings.get("ssl_cert_reqs") != "none"
        settings["ssl_check_hostname"] = verifies and settings.get("ssl_check_hostname", True)
    if service:
        return Sentinel(url, settings, seeds, unquote(service))
    if len(seeds) > 1 and not topology:
        raise ValueError("only a Cluster or Sentinel URL can name several hosts")
    return Server(url, settings, seeds)


def locate(url: object) -> Server:
    """The server that `url` names; None stands for $QUEUETY_REDIS_URL, or else `embedded`."""
    source = "the Redis URL" if url is not None else environment.URL
    if url is None and (url := os.environ.get(environment.URL)) is None:
        environment.refuse_near_misses()
        return Embedded(EmbeddedServer(environment.data_folder()), is_default=True)
    if not isinstance(url, str) or not url.strip():
        found = "empty" if isinstance(url, str) else f"of type {type(url).__name__}, not str"
        raise ConfigurationError(f"{source} is {found}. Give one such as {_FORMS}.")
    if url.strip() == "embedded":
        return Embedded(EmbeddedServer(environment.data_folder()))
    try:
        return _from_url(url.strip())
    except ValueError as error:
        raise ConfigurationError(
            f"{source} {masked(url)!r} cannot be used: {str(error).rstrip('.')}. Write {_FORMS}."
        ) from None
