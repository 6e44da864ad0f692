"""An open namespace on a Redis: its shards, and which of them new work goes to."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Self

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError

from queuety_async.model import ids
from queuety_async.model.errors import StoreUnavailable
from queuety_async.model.job_records import ServerInfo
from queuety_async.store.archive.objects import Objects
from queuety_async.store.archive.recall import Recall
from queuety_async.store.connection.connection import ShardConnection
from queuety_async.store.connection.handshake import handshake
from queuety_async.store.connection.needs import write_refusal
from queuety_async.store.connection.nodes import (
    first_shard_in,
    read_cluster,
    read_info,
    unless_away,
)
from queuety_async.store.connection.server import Address, Server, address_of, closing
from queuety_async.store.layout import Layout
from queuety_async.store.settings import Settings
from queuety_async.store.shard import Shard

_MOST_STAYS = 1000
_CLOSING_SECONDS = 2


class Store:
    def __init__(self, server: Server, settings: Settings, layout: Layout) -> None:
        self.server = server
        self.namespace = settings.namespace
        self.loop = asyncio.get_running_loop()
        self.sender = "mover" * settings.is_mover + secrets.token_hex(8)
        shard_count = layout.shard_count
        self.shards = [
            Shard(server, number, self.sender, layout, settings) for number in range(shard_count)
        ]
        self.archive = Objects(settings)
        self.recall = Recall(self.archive)
        for shard in self.shards:
            shard.states = self.shards[0].states
            shard.transport.recall = partial(self.recall.take, shard)
        layout.store = partial(self._store_layout, layout)
        first = secrets.randbelow(shard_count)
        self._turns = itertools.cycle(self.shards[first:] + self.shards[:first])
        self._current, self._stays_left = self.shards[first], 0

    async def _store_layout(self, layout: Layout) -> None:
        """The first shard decides. The others follow at once, so that older code stops on all."""
        await self.shards[0].touch()
        if not layout.is_stored:
            layout.is_stored = True
            for shard in self.shards[1:]:
                shard.touch().cancel()

    def next_shard(self) -> Shard:
        """A shard for new work. Calls made together stay on one, so that they share a batch."""
        if self._stays_left and self._current.batcher.is_gathering:
            self._stays_left -= 1
        else:
            self._current, self._stays_left = next(self._turns), _MOST_STAYS
        return self._current

    @classmethod
    async def open(cls, server: Server, settings: Settings) -> Self:
        shard_connection = ShardConnection(server)
        try:
            if settings.credentials:
                server.log_in_with(settings.credentials, settings.call_timeout)
            return cls(server, settings, await handshake(shard_connection, settings))
        except BaseException:
            await server.close()
            raise
        finally:
            await shard_connection.close()

    async def close(self) -> None:
        await self.recall.close()
        await asyncio.gather(*(shard.close(_CLOSING_SECONDS) for shard in self.shards))
        await self.server.close()

    def shard_of(self, identifier: object) -> Shard | None:
        number = ids.shard_of(identifier)
        return self.shards[number] if number is not None and number < len(self.shards) else None

    def shard_for_key(self, key: str) -> Shard:
        return self.shards[ids.shard_for_key(key, len(self.shards))]

    async def servers(self) -> list[ServerInfo]:
        """The nodes that hold shards, and then a Cluster's other primaries that answer."""
        found: dict[Address, ServerInfo] = {}
        cluster = None
        for shard in self.shards:
            async with self._node_of(shard) as connection:
                if (address := address_of(connection)) not in found:
                    found[address] = await self._describe(connection)
                    cluster = cluster or await read_cluster(connection, found[address].info)
                found[address].shards.append(shard.number)
        # A seed may be another name for a node, so its slots say whether it has been met.
        for address, slots in cluster.primaries.items() if cluster else ():
            if first_shard_in(slots, len(self.shards)) is None:
                async with unless_away(), closing(self.server.connect(address)) as connection:
                    found[address] = await self._describe(connection)
        return list(found.values())

    async def write_refusal(self, shard_number: int) -> str | None:
        shard = self.shards[shard_number]
        async with self._node_of(shard) as connection:
            return await write_refusal(connection, shard.keys)

    async def _describe(self, connection: AbstractConnection) -> ServerInfo:
        host, port = address_of(connection)
        name = f"{host}:{port}" if host else self.server.name
        return ServerInfo(name, [], await read_info(connection))

    @contextlib.asynccontextmanager
    async def _node_of(self, shard: Shard) -> AsyncIterator[AbstractConnection]:
        await shard.field("meta", "layout")  # Follows any redirection.
        shard_connection = ShardConnection(self.server)
        shard_connection.address = shard.transport.connection.address
        try:
            # Each try asks the next seed, and some of them may be down.
            for _ in range(self.server.choices - 1):
                with contextlib.suppress(RedisError):
                    await shard_connection.connect()
            yield await shard_connection.connect()
        except RedisError as error:
            raise StoreUnavailable(f"Redis at {self.server.name}: {error}") from None
        finally:
            await shard_connection.close()
