"""Open a namespace on a Redis: check the server, agree on the layout, and hold the shards."""

import asyncio
import contextlib
import itertools
import secrets
from typing import Any, Self

import anyio
from redis.exceptions import BusyLoadingError, RedisError, ResponseError

from queuety_async.model import ids
from queuety_async.model.errors import ConfigurationError, StoreFull, StoreUnavailable
from queuety_async.model.job_records import ServerInfo
from queuety_async.store.keys import FORMAT, Keys
from queuety_async.store.link import Link, pack_command
from queuety_async.store.server import Address, Server, is_refused_login
from queuety_async.store.settings import Settings
from queuety_async.store.shard import Shard

_CLUSTER_SHARDS = 16
_MOST_STAYS = 1000
_CLOSING_SECONDS = _NODE_SECONDS = 2


class Store:
    def __init__(self, server: Server, settings: Settings, shard_count: int) -> None:
        self.server = server
        self.loop = asyncio.get_running_loop()
        self.sender = secrets.token_hex(8)
        layout = f"{FORMAT}/{shard_count}"
        self.shards = [
            Shard(server, number, self.sender, layout, settings) for number in range(shard_count)
        ]
        first = secrets.randbelow(shard_count)
        self._turns = itertools.cycle(self.shards[first:] + self.shards[:first])
        self._current, self._stays_left = self.shards[first], 0

    def next_shard(self) -> Shard:
        """A shard for new work. Calls made together stay on one, so that they share a batch."""
        if self._stays_left and self._current.channel.is_gathering:
            self._stays_left -= 1
        else:
            self._current, self._stays_left = next(self._turns), _MOST_STAYS
        return self._current

    @classmethod
    async def open(cls, server: Server, settings: Settings) -> Self:
        link = Link(server)
        try:
            return cls(server, settings, await _greet(link, settings))
        except BaseException:
            await server.close()
            raise
        finally:
            await link.close()

    async def close(self) -> None:
        await asyncio.gather(*(shard.close(_CLOSING_SECONDS) for shard in self.shards))
        await self.server.close()

    def shard_of(self, identifier: object) -> Shard | None:
        number = ids.shard_of(identifier)
        return self.shards[number] if number is not None and number < len(self.shards) else None

    def shard_for_key(self, key: str) -> Shard:
        return self.shards[ids.shard_for_key(key, len(self.shards))]

    async def servers(self) -> list[ServerInfo]:
        found: dict[str, ServerInfo] = {}
        for shard in self.shards:
            await shard.field("meta", "layout")  # Follows any redirection.
            link = Link(self.server)
            link.address = shard.courier.link.address
            try:
                # Each try asks the next seed or sentinel, and some of them may be down.
                for _ in range(self.server.choices - 1):
                    with contextlib.suppress(RedisError):
                        await link.connect()
                connection = await link.connect()
                where = ":".join(str(getattr(connection, part, "")) for part in ("host", "port"))
                if where not in found:
                    address = self.server.name if where == ":" else where
                    found[where] = ServerInfo(address, [], await _info(link))
                found[where].shards.append(shard.number)
            except RedisError as error:
                raise StoreUnavailable(f"Redis at {self.server.name}: {error}") from None
            finally:
                await link.close()
        return list(found.values())


async def _command(link: Link, *words: str) -> Any:
    return (await link.exchange(pack_command(words)))[0]


async def _info(link: Link) -> dict[str, str]:
    lines = (await _command(link, "INFO")).decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def _greet(link: Link, settings: Settings) -> int:
    """Return the shard count. A server that is absent fails at once; a busy one gets time."""
    where, loop = link.server.name, asyncio.get_running_loop()
    deadline, absent = loop.time() + settings.call_timeout, 0
    while True:
        try:
            await link.connect()
            return await _agree_on_layout(link, settings)
        except RedisError as error:
            if is_refused_login(error):
                raise ConfigurationError(
                    f"Redis at {where} refused the login or a command: {error} "
                    "Check the user and password in the URL, and the user's ACL."
                ) from None
            if error.status_code == "OOM":
                raise StoreFull(f"Redis at {where} is at its maxmemory.") from None
            busy = (
                isinstance(error, ResponseError | BusyLoadingError) and error.status_code != "ERR"
            )
            absent += not busy
            if absent >= link.server.choices or loop.time() > deadline:
                raise StoreUnavailable(
                    f"cannot reach Redis at {where}: {str(error).rstrip('.')}. "
                    "Check that it runs and that the URL is right."
                ) from None
            await link.recover(error)
            await asyncio.sleep(0.05 if busy and error.status_code != "MOVED" else 0)


async def _agree_on_layout(link: Link, settings: Settings) -> int:
    meta, where = Keys(settings.namespace, 0).fixed("meta"), link.server.name
    layout = await _command(link, "HGET", meta, "layout")
    info = await _info(link)
    _check_server(info, settings, where)
    clustered = info.get("cluster_enabled") == "1"
    if clustered:
        ranges = await _command(link, "CLUSTER", "SLOTS")
        link.server.learn([(n[0].decode(), n[1]) for each in ranges for n in each[2:] if n[0]])
        primaries = {(each[2][0].decode(), each[2][1]) for each in ranges if each[2][0]}
        await asyncio.gather(*(_check_node(link.server, each, settings) for each in primaries))
    if layout is None:
        wanted = settings.shards or (_CLUSTER_SHARDS if clustered else 1)
        await _command(link, "HSETNX", meta, "layout", f"{FORMAT}/{wanted}")
        layout = await _command(link, "HGET", meta, "layout")
    stored_format, _, shard_count = layout.decode().partition("/")
    if stored_format != str(FORMAT):
        raise ConfigurationError(
            f"the namespace {settings.namespace!r} at {where} is stored in format "
            f"{stored_format}, and this version reads format {FORMAT}. Upgrade queuety-async."
        )
    if settings.shards not in (None, int(shard_count)):
        raise ConfigurationError(
            f"the namespace {settings.namespace!r} at {where} has {shard_count} shards, not "
            f"{settings.shards}. The count cannot change: omit shards=, or use a new namespace."
        )
    return int(shard_count)


async def _check_node(server: Server, address: Address, settings: Settings) -> None:
    """A node that is away is passed over, so that the shards on the others can be used."""
    link = Link(server)
    link.address = address
    try:
        with contextlib.suppress(RedisError), anyio.move_on_after(_NODE_SECONDS):
            await link.connect()
            _check_server(await _info(link), settings, f"{address[0]}:{address[1]}")
    finally:
        await link.close()


def _check_server(info: dict[str, str], settings: Settings, where: str) -> None:
    version = tuple(int(part) for part in info.get("redis_version", "7.0").split(".")[:2])
    if version < (7, 0):
        raise ConfigurationError(f"Redis at {where} is {info['redis_version']}; 7.0 is needed.")
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and not settings.allow_eviction:
        raise ConfigurationError(
            f"Redis at {where} has maxmemory-policy {policy}, which can evict live machines and "
            "jobs. Set it to noeviction, or accept such loss with allow_eviction=True."
        )
    wants_fsync = settings.durability and settings.durability.fsync
    if wants_fsync and (version < (7, 2) or info.get("aof_enabled") != "1"):
        raise ConfigurationError(
            f"Durability(fsync=True) needs Redis 7.2 or later with appendonly yes; {where} is "
            "not that. With Redis 7.0, set appendfsync always on the server instead."
        )
