"""Deliver one shard's batches exactly once, and keep what its replies tell of the shard.

A batch has the sender's id and a sequence number, and the shard answers a resend from memory
(`lua/main.lua`).
"""

import asyncio
import contextlib
import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from time import perf_counter
from typing import Any

import anyio
import msgspec
from redis.exceptions import MovedError, NoScriptError, RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

from queuety_async.model.errors import (
    ConfigurationError,
    QueuetyError,
    StoreError,
)
from queuety_async.model.logs import log
from queuety_async.store.connection.connection import ShardConnection
from queuety_async.store.connection.errors import REFUSED_WRITE, error_code
from queuety_async.store.connection.wire import pack_command
from queuety_async.store.keys import FIXED, Keys
from queuety_async.store.layout import Layout
from queuety_async.store.linker import script
from queuety_async.store.settings import Durability, Settings
from queuety_async.store.transport import giving_up
from queuety_async.store.transport.batch import FULL, Access, Batch, Call, Operation, pack

# A shard keeps a silent sender's last reply this long.
REMEMBERED_SECONDS = 3600
_MOST_KNOWN_LANES = 512
_WAIT_MS = 2000
_FAR_SECONDS = 0.0008
# A server may refuse a request for its size by closing the connection. One this large is alone in
# its batch, and is taken to be refused once a server that answers has dropped it this often.
_LARGE_REQUEST, _DROPS_UNTIL_REFUSED = FULL, 3
_WITHDRAW, _WITHDRAWN = pack(("withdraw",)), pack("withdrawn")
# By `Access`. A full server refuses new work, and runs the rest so that it can drain.
_SCRIPT_FLAGS = ("no-writes", "allow-oom", "allow-oom", "")


class News(msgspec.Struct):
    """Lanes to declare from now on; and each machine's name and event whose payload went unseen."""

    undeclared: list[str] = []
    unseen: list[str] = []


class Opening(msgspec.Struct, gc=False):
    """A script call as far as its keys, and what its header says of them (`batch.lua`)."""

    words: tuple[Any, ...]
    first_lane: int
    writes: bool


class _Summary(msgspec.Struct, array_like=True, gc=False):
    now_ms: int
    stored: bool
    rolled_back: bool
    news: News | None = None


_read_summary = msgspec.msgpack.Decoder(_Summary).decode


class _Unconfirmed(RedisError):
    """The batch ran, and the replicas or disk that should have it do not yet."""


_UNANSWERED = (RedisTimeoutError, _Unconfirmed)
_UNLIMITED = contextlib.nullcontext()


@contextlib.contextmanager
def _answered_within(seconds: float) -> Iterator[None]:
    with anyio.move_on_after(seconds) as limit:
        yield
    if limit.cancelled_caught:
        raise RedisTimeoutError("no answer within the call_timeout")


@lru_cache(maxsize=1024)
def _needs(operations: frozenset[Operation[Any]]) -> tuple[int, bool, str, bool]:
    """The fixed keys that they reach, whether any routes, the script's flags, and if any writes."""
    reach, access = max(it.reach for it in operations), max(it.access for it in operations)
    routes = any(it.routes for it in operations)
    return reach, routes, _SCRIPT_FLAGS[access], access >= Access.WRITES


class Transport:
    def __init__(
        self,
        connection: ShardConnection,
        keys: Keys,
        shard: int,
        sender: str,
        layout: Layout,
        settings: Settings,
    ) -> None:
        # The store takes over calls on archived runs. A shard without one only renews leases.
        self.recall: Callable[[Call, bytes], None] = lambda call, refusal: None
        self.connection = connection
        self.keys = keys
        self.shard = shard
        self.now_ms = 0
        self.rollbacks = 0
        # The least that a batch has taken, which is the link's own delay.
        self.round_trip = math.inf
        self.is_far = False
        self.failing_since: float | None = None
        # Until when each need not be stored again, the soonest first.
        self.stored_definitions: dict[str, int] = {}
        self.recovered_at = float("-inf")
        self._sender = sender
        self._layout = layout
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self.answered_at = self._loop.time()
        self._fixed_keys = [keys.fixed(name).encode() for name in FIXED]
        self._lane_start = keys.named("lane", "")
        self._identity = b"".join(map(pack, (sender, layout.text, keys.prefix, shard)))
        self._known_lanes: dict[str, None] = {}
        self._sequence = self._confirmed = 0
        self._confirmed_at = 0.0
        self._has_resent = False

    def expect_lane(self, lane: str) -> None:
        """Declare this lane from now on, whenever a batch may enqueue a run's task."""
        if lane not in self._known_lanes:
            self._known_lanes[lane] = None
            if len(self._known_lanes) > _MOST_KNOWN_LANES:
                del self._known_lanes[next(iter(self._known_lanes))]

    def clock_ms(self) -> int:
        """Redis's time, as of its last reply and moved on by our own clock."""
        return self.now_ms + int((self._loop.time() - self.answered_at) * 1000)

    def opening(self, batch: Batch) -> Opening:
        reach, routes, flags, writes = _needs(frozenset(batch.operations))
        lanes = batch.lanes | self._known_lanes.keys() if routes else batch.lanes
        keys = (*self._fixed_keys[:reach], *batch.keys, *map(self._lane_start.__add__, lanes))
        words = (b"EVALSHA", script(flags).sha, len(keys), *keys)
        return Opening(words, len(keys) - len(lanes) + 1, writes)

    def header(self, opening: Opening, sequence: int) -> bytes:
        recent = self._loop.time() - self._confirmed_at < REMEMBERED_SECONDS / 2
        numbers = (sequence, self._confirmed if recent else 0, opening.first_lane, opening.writes)
        return self._identity + pack(numbers)[1:]

    async def _run(self, batch: Batch, sequence: int, calls: list[bytes]) -> list[Any]:
        wanted = self._settings.durability
        if wanted and batch.access is Access.ADDS_WORK:
            # WAIT covers only this connection's writes, and "that is a duplicate" would make none.
            calls = [*calls, pack(("command", True, ("EXISTS", self._fixed_keys[0].decode())))]
        opening = self.opening(batch)
        packed = pack_command((*opening.words, self.header(opening, sequence), *calls))
        sent_at = perf_counter()
        replies: list[Any] = await self.connection.exchange(packed)
        if (taken := perf_counter() - sent_at) < self.round_trip:
            self.round_trip, self.is_far = taken, taken > _FAR_SECONDS
        # A worker acts on what it reads, as when it relays an effect; other reads need not wait.
        if wanted and (
            _read_summary(replies[0]).stored
            or any(each.retries_forever for each in batch.operations)
        ):
            await self._confirm(wanted)
        return replies

    async def _confirm(self, wanted: Durability) -> None:
        wait = ("WAITAOF", 1) if wanted.fsync else ("WAIT",)
        try:
            counts = await self.connection.ask(*wait, wanted.replicas, _WAIT_MS)
        except ResponseError as error:
            raise _Unconfirmed(f"{wait[0]} failed: {error}") from None
        synced, replicas = counts if wanted.fsync else (1, counts)
        if not synced:
            raise _Unconfirmed("the write is not yet on disk")
        if replicas < wanted.replicas:
            raise _Unconfirmed(f"{replicas} of {wanted.replicas} replicas have the write")

    async def deliver(self, batch: Batch, behind: deque[Batch]) -> None:
        """Resend until it is answered or given up. Batches `behind` it give up in their time."""
        if not self._layout.is_stored and batch.access >= Access.WRITES and self.shard:
            await self._store_layout(batch)
        await self.send(batch, self.next_sequence(), behind)

    def next_sequence(self) -> int:
        self._sequence += 1
        return self._sequence

    def _patience(self, batch: Batch) -> contextlib.AbstractContextManager[object]:
        if not self._settings.is_punctual:
            return _UNLIMITED
        return _answered_within(batch.created + self._settings.call_timeout - self._loop.time())

    async def send(
        self, batch: Batch, sequence: int, behind: deque[Batch], may_have_run: bool = False
    ) -> None:
        self._has_resent |= may_have_run
        lacks_script, failures, drops = False, 0, 0
        while True:
            sent, calls = False, batch.packed_calls()
            is_large = len(calls[0]) > _LARGE_REQUEST
            try:
                with self._patience(batch):
                    if not self.connection.is_connected:
                        await self.connection.connect()
                    if lacks_script:
                        await self.connection.ask(
                            "SCRIPT", "LOAD", script(_SCRIPT_FLAGS[batch.access]).source
                        )
                    if is_large and failures:
                        await self.connection.ask("PING")
                    sent, calls = True, calls if drops < _DROPS_UNTIL_REFUSED else [_WITHDRAW]
                    replies = await self._run(batch, sequence, calls)
                if drops >= _DROPS_UNTIL_REFUSED and replies[1] == _WITHDRAWN:
                    batch.fail(giving_up.too_large(self.connection.server.name, batch))
                return self._resolve(batch, sequence, replies, behind)
            except (RedisError, QueuetyError) as error:
                was_loaded, lacks_script = lacks_script, isinstance(error, NoScriptError)
                if lacks_script and not was_loaded:
                    continue
                # A refusal proves that the script did not run.
                refused = isinstance(error, ResponseError) and error_code(error) != "ERR"
                may_have_run |= sent and not refused
                self._has_resent |= may_have_run
                if error_code(error) in REFUSED_WRITE and batch.access > Access.READS:
                    await self._read_meanwhile(batch, behind)
                server, call_timeout = self.connection.server, self._settings.call_timeout
                if not giving_up.fail_refused(batch, error, server.name, may_have_run):
                    giving_up.fail_overdue(batch, behind, error, server, call_timeout, may_have_run)
                    dropped = is_large and sent and not (refused or isinstance(error, _UNANSWERED))
                    drops = drops + 1 if dropped and failures else drops * sent
                    failures += 1
                    await self._recover(
                        error, 1 if dropped and drops <= _DROPS_UNTIL_REFUSED else failures, batch
                    )
            if batch.is_dropped:
                return None

    async def _read_meanwhile(self, refused: Batch, behind: deque[Batch]) -> None:
        """Reads do not wait behind writes that Redis is refusing."""
        reads = deque(each.take(Access.READS) for each in (refused, *behind))
        failing_since, self.failing_since = self.failing_since, None
        while reads:
            if (batch := reads.popleft()).calls:
                await self.deliver(batch, reads)
        self.failing_since = failing_since

    async def _store_layout(self, batch: Batch) -> None:
        while batch.access >= Access.WRITES:
            try:
                return await self._layout.store()
            except ConfigurationError as error:
                batch.fail(error)
            except StoreError as error:
                batch.fail(
                    error, lambda each: each.access >= Access.WRITES and not each.retries_forever
                )
                await asyncio.sleep(batch.access >= Access.WRITES)
        return None

    def take_summary(self, sequence: int, packed: bytes) -> None:
        summary = _read_summary(packed)
        self.now_ms, self.answered_at = summary.now_ms, self._loop.time()
        if summary.stored:
            self._confirmed, self._confirmed_at = sequence, self.answered_at
        if summary.rolled_back:
            self.rollbacks += 1
            self.stored_definitions.clear()
            log.error(
                "redis_lost_acknowledged_writes", shard=self.shard, at=self.connection.server.name
            )
        if self.failing_since is not None:
            log.info("redis_reachable_again", shard=self.shard)
            self.failing_since, self.recovered_at = None, self.answered_at
        if summary.news:
            self._hear(summary.news)

    def _resolve(
        self, batch: Batch, sequence: int, replies: list[Any], behind: deque[Batch]
    ) -> None:
        self.take_summary(sequence, replies[0])
        for call, reply in zip(batch.calls, replies[1:], strict=False):
            call.resolve(reply, self.recall)
        if len(replies) <= len(batch.calls):
            behind.appendleft(batch.after(len(replies) - 1))

    def _hear(self, news: News) -> None:
        for lane in news.undeclared:
            self.expect_lane(lane)
        for unseen in news.unseen:
            _warn_once_of_unseen_payload(self._sender, *unseen.split("\n"))

    async def _recover(self, error: Exception, failures: int, batch: Batch) -> None:
        # Also when unconfirmed: a primary without its replicas may have been replaced by one.
        if isinstance(error, RedisError):
            await self.connection.recover(error)
        # One failure is routine: an idle connection was closed, or the slot is elsewhere.
        routine = failures == 1 and not isinstance(error, RedisTimeoutError)
        if self.failing_since is None and not (routine or isinstance(error, MovedError)):
            self.failing_since = self._loop.time()
            where = self.connection.server.name
            log.warning("redis_unreachable", shard=self.shard, at=where, error=str(error))
        if failures > 1:
            with contextlib.suppress(RedisTimeoutError), self._patience(batch):
                await asyncio.sleep(min(0.01 * 2 ** min(failures, 10), 1) * random.uniform(0.5, 1))

    async def close(self, timeout: float) -> None:
        # After a resend, the first copy may still be on its way and must find the record.
        if self._confirmed and self.connection.is_connected and not self._has_resent:
            forget = ("HDEL", self.keys.fixed("meta"), f"sender:{self._sender}")
            with contextlib.suppress(RedisError, TimeoutError):
                with anyio.fail_after(timeout):
                    await self.connection.ask(*forget)
        await self.connection.close()


@lru_cache(maxsize=4096)
def _warn_once_of_unseen_payload(_sender: str, machine: str, event: str) -> None:
    advice = "no guard or action takes it; to keep it in the state, give the transition merge="
    log.warning("payload_unseen", machine=machine, event_name=event, advice=advice)
