"""Ask a node about itself, and about the other nodes of its Cluster."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import anyio
from redis.asyncio.connection import AbstractConnection
from redis.crc import key_slot
from redis.exceptions import RedisError, ResponseError

from queuety_async.store.connection.errors import error_code
from queuety_async.store.connection.needs import is_denied
from queuety_async.store.connection.server import Address, address_of, ask_all
from queuety_async.store.keys import Keys

_NODE_SECONDS = 2


class Cluster(NamedTuple):
    # With the slots of each, which may be none.
    primaries: dict[Address, list[range]]
    nodes: list[Address]


def parse_info(reply: Any) -> dict[str, str]:
    """Managed services leave out fields, and an ACL may deny them all."""
    if is_denied(reply):
        return {}
    if isinstance(reply, ResponseError):
        raise reply
    lines = reply.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def read_info(connection: AbstractConnection) -> dict[str, str]:
    return parse_info(*await ask_all(connection, ["INFO"]))


async def read_cluster(connection: AbstractConnection, info: dict[str, str]) -> Cluster | None:
    """None for a lone server, and for a proxy that hides its Cluster."""
    if info.get("cluster_enabled") == "0":
        return None
    ranges, listing = await ask_all(connection, ("CLUSTER", "SLOTS"), ("CLUSTER", "NODES"))
    if isinstance(ranges, ResponseError):
        if error_code(ranges) == "ERR" or (is_denied(ranges) and "cluster_enabled" not in info):
            return None
        raise ranges
    # A node that announces no host is reached at the one that answered.
    own_host = address_of(connection)[0]
    cluster = Cluster({}, [])
    for first, last, *nodes in ranges:
        addresses = [(host.decode() if host else own_host, port) for host, port, *_ in nodes]
        cluster.primaries.setdefault(addresses[0], []).append(range(first, last + 1))
        cluster.nodes.extend(addresses)
    if isinstance(listing, bytes):
        for host, port in _empty_primaries(listing.decode()):
            cluster.primaries.setdefault((host or own_host, port), [])
    return cluster


def _empty_primaries(listing: str) -> list[Address]:
    """Those with no slot yet, which CLUSTER SLOTS leaves out."""
    found = []
    for _, endpoint, flags, *rest in map(str.split, listing.strip().splitlines()):
        if flags in ("master", "myself,master") and not rest[5:]:
            address, hostname, *_ = *endpoint.split(","), ""
            host, _, port = address.partition("@")[0].rpartition(":")
            found.append((hostname or host, int(port)))
    return found


def first_shard_in(slots: list[range], shard_count: int) -> int | None:
    for shard in range(shard_count):
        slot = key_slot(Keys("", shard).prefix.encode())
        if any(slot in each for each in slots):
            return shard
    return None


@contextlib.asynccontextmanager
async def unless_away() -> AsyncIterator[None]:
    """A node that is away is passed over, so that the shards on the others can be used."""
    with contextlib.suppress(RedisError), anyio.move_on_after(_NODE_SECONDS):
        yield
