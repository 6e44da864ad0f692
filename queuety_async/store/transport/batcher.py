"""Coalesce calls to one shard into batches, for its transport to deliver.

One batch is in flight at a time. Calls made meanwhile join the next, so a lone call waits for
nothing and busy callers share a round trip.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from time import perf_counter
from typing import Any

from queuety_async.model import codec, limits
from queuety_async.model.errors import OutcomeUnknown, StoreUnavailable
from queuety_async.model.logs import log
from queuety_async.store.background import detached, stop
from queuety_async.store.transport.batch import (
    CALL_LOAD,
    FULL,
    ITEM_LOAD,
    KEY_LOAD,
    Batch,
    Call,
    Operation,
    Reply,
    pack,
)
from queuety_async.store.transport.transport import Transport

# Over a slow link a batch takes as many calls as Redis runs in a round trip, up to four times more.
_CALL_SECONDS, _QUIET_TURNS = 20e-6, 3


class Batcher:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._batches: deque[Batch] = deque()
        self._sending: Batch | None = None
        self._wake: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._closed = False
        self._call_load = CALL_LOAD

    def call(
        self,
        operation: Operation[Reply],
        arguments: tuple[Any, ...],
        keys: Sequence[str] = (),
        lanes: Collection[str] = (),
    ) -> asyncio.Future[Reply]:
        packed = pack((operation.name, *arguments))
        future: asyncio.Future[Reply] = self._loop.create_future()
        if len(packed) > limits.COMMIT_BYTES:
            raise codec.too_large_to_commit()
        batch = self._open_batch(
            len(packed) + max(self._call_load, KEY_LOAD * (len(keys) + len(lanes)))
        )
        batch.calls.append(Call(operation, packed, [future], None, [], keys, lanes))
        batch.operations.add(operation)
        batch.keys += keys
        if lanes:
            batch.lanes.update(lanes)
        return future

    def merge(
        self,
        operation: Operation[Any],
        head: tuple[Any, ...],
        items: Sequence[Any],
        size: int,
        lane: str | None = None,
    ) -> Call:
        """Add items to the batch's last call of this operation, if it has the same `head`."""
        batch = self._open_batch(size + ITEM_LOAD)
        call = batch.merging.get(operation)
        if call is None or call.head != head:
            call = batch.merging[operation] = Call(operation, b"", [], head)
            batch.calls.append(call)
            batch.operations.add(operation)
            if lane:
                batch.lanes.add(lane)
        call.items += items
        return call

    def reply_to(self, call: Call) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        call.futures.append(future)
        return future

    @property
    def is_gathering(self) -> bool:
        """Whether one more call would join a batch that is about to be sent."""
        if not self._batches or self._transport.failing_since is not None:
            return False
        return self._batches[-1].load < FULL - 2 * CALL_LOAD

    def _open_batch(self, load: int) -> Batch:
        batches = self._batches
        if batches and batches[-1].load + load <= FULL:
            batch = batches[-1]
        else:
            if self._closed:
                raise StoreUnavailable("the app has been closed.")
            batch = Batch(self._loop.time())
            batches.append(batch)
            if self._wake:
                self._wake.set_result(None)
                self._wake = None
            elif not self._task:
                self._task = detached(self._send_all(), f"queuety shard {self._transport.shard}")
        batch.load += load
        return batch

    async def _send_all(self) -> None:
        while self._batches or not self._closed:
            if not self._batches:
                self._wake = self._loop.create_future()
                await self._wake
                continue
            if self._transport.is_far:
                await self._let_callers_join()
            self._sending = batch = self._batches.popleft()
            try:
                await self._transport.deliver(batch, self._batches)
            except Exception as error:
                log.exception("store_batch_failed", shard=self._transport.shard)
                batch.fail(OutcomeUnknown(f"the call failed unexpectedly: {error!r}"))
                await self._transport.connection.close()
            self._sending = None

    async def _let_callers_join(self) -> None:
        """Those that were just answered call again within a few turns of the loop.

        Over a slow link, a call that only just misses a batch loses a whole round trip.
        """
        batches, round_trip = self._batches, self._transport.round_trip
        self._call_load = max(
            CALL_LOAD // 4, min(CALL_LOAD, int(FULL * _CALL_SECONDS / round_trip))
        )
        until, quiet_turns = perf_counter() + round_trip / 2, 0
        while len(batches) == 1 and quiet_turns < _QUIET_TURNS and perf_counter() < until:
            load = batches[0].load
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if batches[0].load == load else 0

    async def close(self, timeout: float) -> None:
        """Deliver what is pending for up to `timeout` seconds, then fail the rest."""
        self._closed = True
        if self._wake:
            self._wake.set_result(None)
            self._wake = None
        if self._task:
            await asyncio.wait([self._task], timeout=timeout)
            await stop(self._task)
        if self._sending:
            self._sending.fail(OutcomeUnknown("the app was closed before Redis answered."))
        for batch in self._batches:
            batch.fail(StoreUnavailable("the app was closed before the call was sent."))
        await self._transport.close(timeout)
