"""Meet a server: check that it is fit for the work, and agree on the namespace's layout."""

import asyncio
import re
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError, ResponseError

from queuety_async.model.errors import ConfigurationError, StoreUnavailable
from queuety_async.model.logs import log
from queuety_async.store.connection.connection import ShardConnection
from queuety_async.store.connection.credentials import ProviderFailed
from queuety_async.store.connection.errors import error_code
from queuety_async.store.connection.needs import Trial, is_denied
from queuety_async.store.connection.nodes import (
    first_shard_in,
    parse_info,
    read_cluster,
    unless_away,
)
from queuety_async.store.connection.server import Address, Server, address_of, ask_all, closing
from queuety_async.store.layout import Layout, create_layout, layout_question, parse_layout
from queuety_async.store.settings import Settings

_CLUSTER_SHARDS = 16


async def handshake(shard_connection: ShardConnection, settings: Settings) -> Layout:
    """A server that is absent fails at once; a busy one gets time."""
    where, loop = shard_connection.server.name, asyncio.get_running_loop()
    deadline, absent, was_refused = loop.time() + settings.call_timeout, 0, False
    while True:
        try:
            return await _agree_on_layout(shard_connection, settings)
        except ProviderFailed as error:
            message = f"cannot log in to Redis at {where}: {error}."
            raise StoreUnavailable(message) from error.__cause__
        except RedisError as error:
            refused = isinstance(error, AuthenticationError)
            if shard_connection.server.is_hopeless(error) or (refused and was_refused):
                login = "what credentials= gives" if settings.credentials else "the URL's login"
                raise ConfigurationError(
                    f"Redis at {where} refused the login or a command: {error} "
                    f"Check {login}, and the user's ACL."
                ) from None
            was_refused |= refused
            busy = refused or (
                isinstance(error, ResponseError | BusyLoadingError) and error_code(error) != "ERR"
            )
            absent += not busy
            if absent >= shard_connection.server.choices or loop.time() > deadline:
                raise _unreachable(where, error) from None
            await shard_connection.recover(error)
            await shard_connection.close()  # It may be subscribed.
            await asyncio.sleep(0.05 if busy and error_code(error) != "MOVED" else 0)


def _unreachable(where: str, error: RedisError) -> StoreUnavailable:
    advice = "Check that it runs and that the URL is right."
    if re.search("self.signed certificate", str(error)):
        advice = (
            "Trust its certificate with ?ssl_ca_certs=FILE, or check none with ?ssl_cert_reqs=none."
        )
    return StoreUnavailable(f"cannot reach Redis at {where}: {str(error).rstrip('.')}. {advice}")


async def _agree_on_layout(shard_connection: ShardConnection, settings: Settings) -> Layout:
    connection, where, trial = (
        await shard_connection.connect(),
        shard_connection.server.name,
        Trial(settings, 0),
    )
    stored, about, *tried = await ask_all(
        connection, layout_question(settings), ["INFO"], *trial.commands
    )
    if isinstance(stored, ResponseError) and not is_denied(stored):
        raise stored
    info = parse_info(about)
    cluster = await read_cluster(connection, info)
    await _check(connection, info, trial, tried, settings, where)
    if isinstance(stored, ResponseError):
        raise stored
    if not info:
        log.warning("eviction_policy_unknown", at=where, error=str(about))
    found = parse_layout(stored, settings, where)
    usual_count = _CLUSTER_SHARDS if cluster else 1
    layout = found or Layout(settings.shards or usual_count, is_stored=False)
    if cluster:
        shard_connection.server.learn(cluster.nodes)
        await asyncio.gather(
            *(
                _check_node(
                    shard_connection.server,
                    address,
                    first_shard_in(slots, layout.shard_count),
                    settings,
                )
                for address, slots in cluster.primaries.items()
                if address != address_of(connection)
            )
        )
    if found or not settings.creates_on_entry:
        return layout
    await shard_connection.close()  # It is subscribed.
    return await create_layout(await shard_connection.connect(), layout, settings, where)


async def _check_node(
    server: Server, address: Address, shard: int | None, settings: Settings
) -> None:
    """Each node has its own settings and users. Only one with a shard can run a script."""
    where, trial = f"{address[0]}:{address[1]}", Trial(settings, shard or 0)
    async with unless_away(), closing(server.connect(address)) as connection:
        commands = [] if shard is None else trial.commands
        about, *tried = await ask_all(connection, ["INFO"], *commands)
        await _check(connection, parse_info(about), trial, tried, settings, where)


async def _check(
    connection: AbstractConnection,
    info: dict[str, str],
    trial: Trial,
    tried: list[Any],
    settings: Settings,
    where: str,
) -> None:
    version = tuple(map(int, re.findall(r"\d+", info.get("redis_version", ""))[:2]))
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and not settings.allow_eviction:
        raise ConfigurationError(
            f"Redis at {where} has maxmemory-policy {policy}, which can evict live machines and "
            "jobs. Set it to noeviction, or accept such loss with allow_eviction=True."
        )
    wants_fsync = settings.durability and settings.durability.fsync
    if wants_fsync and (() < version < (7, 2) or info.get("aof_enabled") == "0"):
        raise ConfigurationError(
            f"Durability(fsync=True) needs Redis 7.2 or later with appendonly yes; {where} is "
            "not that. With Redis 7.0, set appendfsync always on the server instead."
        )
    if not tried or not (lacking := await trial.lacking(connection, tried)):
        return
    # Only now, because a server that imitates Redis may claim less than it can do.
    if () < version < (7, 0):
        raise ConfigurationError(f"Redis at {where} is {info['redis_version']}; 7.0 is needed.")
    raise ConfigurationError(
        f"Redis at {where} lacks, or denies this user: {'; '.join(lacking)}. "
        "The manual's page on Redis has the ACL to grant."
    )
