"""Finish the calls that Redis refused because their run is archived (`stubs.lua`).

A call that only looks is sent again with the parts of the run that it lacked, and leaves the run
archived. Any other brings the run back first. So no layer above knows where a run is.
"""

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import anyio
import msgspec

from queuety_async.model import limits
from queuety_async.model.errors import (
    InvalidValue,
    OutcomeUnknown,
    StoreError,
    StoreUnavailable,
)
from queuety_async.store import bundles
from queuety_async.store.archive.objects import Objects
from queuety_async.store.background import detached
from queuety_async.store.operations import archiving
from queuety_async.store.operations.moving import Absent, Piece
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Call, Operation

# One read is several calls, and an event often follows it.
_KEPT_SECONDS, _MOST_KEPT = 2, 32
_MOST_AT_ONCE, _MOST_LARGE_AT_ONCE, _LARGE_OBJECT_BYTES = 64, 2, 2_000_000
_read_absent = msgspec.json.Decoder(Absent).decode


class _StillAbsent(Exception):
    pass


def _pass_on(task: asyncio.Task[Any], future: asyncio.Future[Any]) -> None:
    if future.done():
        return
    if task.cancelled():
        future.set_exception(OutcomeUnknown("the app was closed before Redis answered."))
    elif error := task.exception():
        future.set_exception(error)
    else:
        future.set_result(task.result())


@cache
def _again(operation: Operation[Any], with_loan: bool) -> Operation[Any]:
    again = copy.copy(operation)
    if with_loan:
        again.name, again.reach = "read_archived", operation.reach
    return again


class Recall:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._fetched: dict[str, asyncio.Task[list[Piece]]] = {}
        self._restoring: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._own: set[asyncio.Future[Any]] = set()
        self._turns = asyncio.Semaphore(_MOST_AT_ONCE)
        self._large_turns = asyncio.Semaphore(_MOST_LARGE_AT_ONCE)
        self._outage: StoreUnavailable | None = None

    def take(self, shard: Shard, call: Call, refusal: bytes) -> None:
        (future,), absent = call.futures, _read_absent(refusal)
        if future.done():
            return
        if future in self._own:
            future.set_exception(_StillAbsent(absent))
        else:
            task = self._start(self._in_turn(shard, call, absent))
            # A caller that has given up must not have its call made long after.
            future.add_done_callback(lambda _: task.cancel())
            task.add_done_callback(lambda _: _pass_on(task, future))

    def _start(self, work: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := detached(work, "queuety recall"))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def close(self) -> None:
        if tasks := set(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _in_turn(self, shard: Shard, call: Call, absent: Absent) -> Any:
        """Those that queue behind calls which time out do not each wait as long again."""
        deadline = anyio.current_time() + self._objects.timeout
        async with self._large_turns if absent.bytes > _LARGE_OBJECT_BYTES else self._turns:
            is_late = anyio.current_time() > deadline and not call.operation.retries_forever
            if is_late and self._outage:
                raise StoreUnavailable(*self._outage.args)
            return await self._answer(shard, call, absent)

    async def _answer(self, shard: Shard, call: Call, absent: Absent) -> Any:
        operation, lent = call.operation, set[int]()
        while True:
            try:
                loan = operation.only_looks and await self._loan(absent, lent)
                if not loan:
                    await self._bring_back(shard, absent, operation.access is Access.ADDS_WORK)
            except StoreError:
                if not operation.retries_forever:
                    raise
                await asyncio.sleep(1)
                loan = None
            arguments = (
                (*loan, msgspec.Raw(call.packed))
                if loan
                else tuple(bundles.read_values(call.packed)[1:])
            )
            again = shard.call(_again(operation, bool(loan)), arguments, call.keys, call.lanes)
            self._own.add(again)
            try:
                return await again
            except _StillAbsent as still:
                (absent,) = still.args
            finally:
                self._own.discard(again)

    async def _loan(self, absent: Absent, lent: set[int]) -> tuple[Any, ...] | None:
        """None if the run must come back. Smaller parts go along, to save round trips."""
        if absent.part is None:
            return None
        pieces, sizes = await self.pieces(absent), Counter[int]()
        for part, values in pieces:
            sizes[part] += len(values)
        spare = min(sizes[absent.part], limits.REPLY_BYTES // 4)
        lent.update([absent.part], (part for part in range(2, 5) if sizes[part] <= spare))
        if sum(sizes[part] for part in lent) > limits.LOAN_BYTES:
            return None
        return absent.object, [*lent], [piece for piece in pieces if piece[0] in lent]

    async def _shared(
        self, tasks: dict[Any, asyncio.Task[Any]], key: Any, work: Callable[[], Awaitable[Any]]
    ) -> Any:
        """The result of the task under this key. One that is done is not kept here."""
        if key not in tasks:
            tasks[key] = self._start(work())
            tasks[key].add_done_callback(lambda task: self._forget(tasks, key, task))
        return await asyncio.shield(tasks[key])

    def _forget(self, tasks: dict[Any, Any], key: Any, task: asyncio.Task[Any]) -> None:
        is_useful = not (task.cancelled() or task.exception()) and task.result()
        if is_useful and len(tasks) <= _MOST_KEPT:
            task.get_loop().call_later(_KEPT_SECONDS, tasks.pop, key)
        else:
            del tasks[key]

    async def pieces(self, absent: Absent) -> list[Piece]:
        key = absent.object
        pieces: list[Piece] = await self._shared(self._fetched, key, lambda: self._fetch(absent))
        return pieces

    async def _fetch(self, absent: Absent) -> list[Piece]:
        place = absent.archive, absent.object
        try:
            data, self._outage = await self._objects.get(*place), None
        except StoreUnavailable as error:
            self._outage = error
            raise
        try:
            bundle = await anyio.to_thread.run_sync(bundles.read, data)
        except InvalidValue as error:
            raise self._objects.lost(*place, f"cannot be read: {str(error).rstrip('.')}") from None
        if bundles.digest(data) != absent.digest:
            raise self._objects.lost(*place, "is not the one that was stored")
        return bundle.pieces

    async def _bring_back(self, shard: Shard, absent: Absent, needs_room: bool) -> None:
        key = absent.object, needs_room
        await self._shared(self._restoring, key, lambda: self._restore(shard, absent, needs_room))

    async def _restore(self, shard: Shard, absent: Absent, needs_room: bool) -> None:
        pieces = await self.pieces(absent) if absent.name else []
        done: int | None = 0
        try:
            while done is not None:
                page = next(bundles.pages(pieces[done:]), [])
                done = await archiving.restore(shard, absent, needs_room, done, page, len(pieces))
        except OutcomeUnknown as error:
            raise StoreUnavailable(
                f"{absent.run_id!r} was not brought back from the archive, so the call was not "
                f"made: {str(error).partition('. ')[0]}."
            ) from None
