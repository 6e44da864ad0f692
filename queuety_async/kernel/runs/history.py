"""Read a run's history from any point: as stored notes, as events and chunks, or replayed."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, nullcontext

from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec
from queuety_async.model.errors import InvalidCursor, NotFound, RunNotFound
from queuety_async.model.limits import RECORDS_A_CHECKPOINT
from queuety_async.model.notes import Note, Snapshot, event_count
from queuety_async.model.records import Chunk, Interrupted, TimelineEvent
from queuety_async.model.replay import Replay
from queuety_async.model.table import Definition
from queuety_async.model.timeline import Narration
from queuety_async.store.operations import runs
from queuety_async.store.operations.runs import HistoryPage, Location
from queuety_async.store.operations.views import Remains
from queuety_async.store.shard import Shard

_ALL = 2**31
_CHUNKS_BACK = 512


class History:
    """A reader of what follows the event `after`. Make one with `open` or `at_cursor`."""

    def __init__(self, runtime: Runtime, run_id: str, after: int, location: Location) -> None:
        self.runtime = runtime
        self.run_id = run_id
        self.after = max(after, location.dropped)
        self.location = location
        self.shard = runtime.shard_of_run(run_id)
        # `Replay.copied`, for the items so far.
        self.copied = 0
        # When the last of the `notes` so far was written.
        self.noted_ms = 0
        self._chunks: deque[tuple[int, Chunk]] = deque()
        self._definitions: dict[str, Definition] = {}
        self._next_chunk = location.chunk

    @classmethod
    async def open(cls, runtime: Runtime, run_id: str, after: int) -> "History":
        location = await runs.locate(runtime.shard_of_run(run_id), run_id, after)
        if location is None:
            raise RunNotFound(run_id)
        return cls(runtime, run_id, after, location)

    @classmethod
    async def at(cls, runtime: Runtime, run_id: str, event_id: int) -> "History":
        """For a reader who needs that very event."""
        history = await cls.open(runtime, run_id, event_id)
        if event_id < history.after:
            raise NotFound(f"keep_history has dropped event {event_id} of {run_id!r}.")
        return history

    @classmethod
    async def at_cursor(cls, runtime: Runtime, run_id: str, cursor: str | None) -> "History":
        """An event's cursor is its id. A chunk's adds a dot and the count of chunks so far."""
        text = "0" if cursor is None else str(cursor)
        match = re.fullmatch(r"([0-9]{1,15})(?:\.([0-9]{1,15}))?", text)
        if match:
            history = await cls.open(runtime, run_id, int(match[1]))
            at = history.location
            history._next_chunk = max(int(match[2] or at.chunk), at.dropped_chunks)
            if (
                history.after <= at.view.events
                and at.chunk <= history._next_chunk <= at.chunk_count
            ):
                return history
        raise InvalidCursor(
            f"{checks.shown(cursor)} is no cursor of {run_id!r}. Use the cursor of one of its "
            "events, chunks or receipts, or None to read from the start."
        )

    async def _pages(
        self, record: int, end: int, live: bool, with_chunks: bool = False, most: int = _ALL
    ) -> AsyncGenerator[tuple[HistoryPage, bool]]:
        """Yields each page, and whether it reaches the present. Stops if the run is deleted."""
        with self.shard.hints.listen(self.run_id) if live else nullcontext() as subscription:
            while record < end:
                chunk = self._next_chunk if with_chunks and not self._chunks else None
                count = min(most, end - record)
                page = await runs.history(self.shard, self.run_id, record, count, chunk, live)
                if page is None:
                    return
                record = page.first + len(page.records)
                self._buffer(page)
                caught_up = record >= page.record_count
                yield page, caught_up
                if caught_up:
                    if subscription is None or page.view.has_ended:
                        return
                    await subscription.changes()

    def _buffer(self, page: HistoryPage) -> None:
        self._chunks += _unpacked(page, self._next_chunk, _ALL)
        if page.chunks:
            self._next_chunk = page.chunks[-1].earlier + len(page.chunks[-1].texts)

    async def _chunks_before(self, event_id: int, count: int) -> AsyncGenerator[Chunk]:
        while True:
            while self._chunks and self._chunks[0][0] < event_id:
                yield self._chunks.popleft()[1]
            if self._chunks or self._next_chunk >= count:
                return
            page = await runs.history(self.shard, self.run_id, 0, 0, self._next_chunk, False)
            if page is None or not page.chunks:
                return
            self._buffer(page)

    async def _load_definitions(self, page: HistoryPage) -> None:
        for record in page.records:
            for note in record.notes:
                if isinstance(note, Snapshot):
                    found = await self.runtime.definition(self.shard, note.definition)
                    self._definitions[note.definition] = found

    async def notes(self, live: bool) -> AsyncGenerator[tuple[int, Note]]:
        """Each stored note with the id of its last event. This replays nothing."""
        async with aclosing(self._pages(self.location.record, _ALL, live)) as pages:
            async for page, _ in pages:
                for record in page.records:
                    event_id, self.noted_ms = record.before, record.at_ms
                    for note in record.notes:
                        event_id += event_count(note)
                        if event_id > self.after:
                            yield event_id, note

    async def items(
        self, *, live: bool = False, limit: int | None = None, with_state: bool = True
    ) -> AsyncGenerator[TimelineEvent | Chunk]:
        """Events and chunks in the order that they happened, up to `limit` events."""
        replay = Narration(self.run_id, self._definitions, with_state)
        until = None if limit is None else self.after + limit
        at, first = self.location.record, self.location.snapshot
        if not with_state and at >= RECORDS_A_CHECKPOINT:
            first = at - at % RECORDS_A_CHECKPOINT
        # Most records have an event or more, so one read is usually enough.
        most = _ALL if limit is None else at - first + limit + 2
        async with aclosing(self._pages(first, _ALL, live, True, most)) as pages:
            async for page, caught_up in pages:
                await self._load_definitions(page)
                for record in page.records:
                    for event in replay.play(record, self.after, until):
                        if self._chunks or self._next_chunk < page.chunk_count:
                            async for chunk in self._chunks_before(event.id, page.chunk_count):
                                yield chunk
                        yield event
                    self.copied = replay.copied
                    if until is not None and replay.events >= until:
                        return
                if caught_up:
                    async for chunk in self._chunks_before(page.view.events + 1, page.chunk_count):
                        yield chunk

    async def replayed(self) -> Replay:
        """The run as it stood after the event `after`."""
        replay = Narration(self.run_id, self._definitions)
        async for page, _ in self._pages(self.location.snapshot, self.location.record + 1, False):
            await self._load_definitions(page)
            for record in page.records:
                replay.advance(record, self.after)
        if not replay.visit:
            raise RunNotFound(self.run_id)
        return replay

    async def earlier_chunks(self) -> list[Chunk]:
        """The chunks before `after` of the last visit that had streamed by then.

        In a chart, they are those of all the actions that were going.
        """
        found, visits = list[Chunk](), None
        end, start = self.location.chunk, self.location.dropped_chunks
        if self.location.view.chart and end > start and (chart := (await self.replayed()).chart):
            visits = {chart.visits[name] for name in chart.causes}
        while end > start and visits != set():
            first = max(start, end - _CHUNKS_BACK)
            if not (chunks := await _chunks_between(self.shard, self.run_id, first, end)):
                return []
            wanted = visits or {(found or chunks)[-1].visit}
            found, end = [each for each in chunks if each.visit in wanted] + found, first
            # A chart's visits overlap, so only another kind of run shows where one began.
            if not visits and chunks[0].visit not in wanted:
                break
        return found


async def interrupted(shard: Shard, run_id: str, remains: Remains) -> Interrupted:
    """`ctx.interrupted`, made of what an action left when it was cut off."""
    chunks = await _chunks_between(shard, run_id, remains.chunks_before, remains.chunks_after)
    texts = (c.text for c in chunks if (c.visit, c.attempt) == (remains.visit, remains.attempt))
    saved = zip(remains.saved[::2], map(codec.decode, remains.saved[1::2]), strict=True)
    return Interrupted("".join(texts), dict(saved))


async def _chunks_between(shard: Shard, run_id: str, first: int, end: int) -> list[Chunk]:
    chunks: list[Chunk] = []
    while first < end:
        page = await runs.history(shard, run_id, 0, 0, first, False)
        if page is None or not page.chunks:
            break
        chunks += (chunk for _, chunk in _unpacked(page, first, end))
        first = page.chunks[-1].earlier + len(page.chunks[-1].texts)
    return chunks


def _unpacked(page: HistoryPage, first: int, end: int) -> Iterator[tuple[int, Chunk]]:
    """The chunks between two places, each with the number of events before it."""
    for pack in page.chunks:
        index, seen = None if pack.index is False else pack.index, max(0, first - pack.earlier)
        wanted = pack.texts[seen : max(0, end - pack.earlier)]
        for number, stored in enumerate(wanted, pack.earlier + seen + 1):
            place = pack.visit, pack.attempt, f"{pack.before}.{number}", False, index
            if isinstance(stored, str):
                yield pack.before, Chunk(stored, *place)
            else:
                yield pack.before, Chunk("", *place, stored[0], codec.decode(stored[1]))
