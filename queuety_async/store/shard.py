"""Everything that one process has for one shard."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from queuety_async.model import ids
from queuety_async.store.connection.connection import ShardConnection
from queuety_async.store.connection.server import Server
from queuety_async.store.keys import Keys
from queuety_async.store.layout import Layout
from queuety_async.store.settings import Settings
from queuety_async.store.state_cache import StateCache
from queuety_async.store.transport.batch import Access, Operation, Reply
from queuety_async.store.transport.batcher import Batcher
from queuety_async.store.transport.hints import Hints
from queuety_async.store.transport.transport import Transport

TEXT = Operation[str | bool]("command", Access.READS)
TEXTS = Operation[list[str]]("command", Access.READS)
NUMBER = Operation[int]("command")
_PAGE = Operation[tuple[str, list[str]]]("command", Access.READS)


class Shard:
    def __init__(
        self, server: Server, number: int, sender: str, layout: Layout, settings: Settings
    ) -> None:
        self.number = number
        self.keys = Keys(settings.namespace, number)
        self.transport = Transport(
            ShardConnection(server), self.keys, number, sender, layout, settings
        )
        self.batcher = Batcher(self.transport)
        self.hints = Hints(ShardConnection(server), self.keys, sender)
        self.states = StateCache()
        self.call = self.batcher.call
        self.new_id = ids.fresh(number)
        self.clock_ms = self.transport.clock_ms

    @property
    def now_ms(self) -> int:
        """Redis's time at its last reply."""
        return self.transport.now_ms

    @property
    def is_failing(self) -> bool:
        return self.transport.failing_since is not None

    @property
    def is_cut_off(self) -> bool:
        """A shard is failing until a resend is answered, which on a slow link may take long."""
        return self.is_failing and not self.transport.connection.is_connected

    @property
    def is_far(self) -> bool:
        return self.transport.is_far

    @property
    def round_trip(self) -> float:
        return self.transport.round_trip

    @property
    def rollbacks(self) -> int:
        """How often Redis has been found to have lost this process's writes."""
        return self.transport.rollbacks

    def has_been_well_for(self, seconds: float) -> bool:
        return (
            not self.is_failing and self.hints.loop.time() - self.transport.recovered_at > seconds
        )

    async def clock_shift_ms(self) -> int:
        """What the test harness has added to the time. Asking brings the clock up to date."""
        return int(await self.field("meta", "clock") or 0)

    def read(
        self, reply: Operation[Reply], command: str, fixed_key: str, *words: Any
    ) -> asyncio.Future[Reply]:
        """Run one command on a fixed key. A missing value is False."""
        key = self.keys.fixed(fixed_key)
        return self.call(reply, (False, (command, key, *words)), (key,))

    def write(self, command: str, fixed_key: str, *words: Any) -> asyncio.Future[int]:
        key = self.keys.fixed(fixed_key)
        return self.call(NUMBER, (True, (command, key, *words)), (key,))

    def touch(self) -> asyncio.Future[int]:
        """Make a writing call that does nothing else, so that the shard takes this format."""
        return self.call(NUMBER, (False, ("EXISTS", self.keys.fixed("meta"))))

    async def field(self, fixed_key: str, name: str) -> str | None:
        value = await self.read(TEXT, "HGET", fixed_key, name)
        return value if isinstance(value, str) else None

    async def scan(self, fixed_key: str, pattern: str = "*") -> AsyncIterator[tuple[str, str]]:
        """The fields of a hash of text that match, with their values. One may come twice."""
        cursor = None
        while cursor != "0":
            words = (cursor or 0, "MATCH", pattern, "COUNT", 2000)
            cursor, flat = await self.read(_PAGE, "HSCAN", fixed_key, *words)
            for pair in zip(flat[::2], flat[1::2], strict=True):
                yield pair

    async def fields(self, fixed_key: str) -> dict[str, str]:
        return {name: value async for name, value in self.scan(fixed_key)}

    async def for_each_page(self, operation: Operation[str], *arguments: Any) -> None:
        """For an operation that takes a cursor last, and returns the next."""
        cursor = "0"
        while (cursor := await self.call(operation, (*arguments, cursor))) != "0":
            pass

    async def close(self, timeout: float) -> None:
        await self.batcher.close(timeout)
        await self.hints.close()
