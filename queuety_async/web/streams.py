"""A run as server-sent events. Each frame's id is a cursor, so a reader resumes exactly."""

import itertools
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import anyio
import msgspec

from queuety_async import Chunk, InvalidCursor, InvalidValue, Queuety, Run, RunNotFound, StoreError
from queuety_async.model import checks
from queuety_async.model.enums import ENDED
from queuety_async.model.logs import log
from queuety_async.web import problems
from queuety_async.web.messages import Reply
from queuety_async.web.position import Position, chart_at

Detail: TypeAlias = Literal["names", "events", "state"]

_TICK_SECONDS, _TICKS_PER_KEEP_ALIVE = 0.5, 30
_EVENTS_BACK = 20
_CURSOR = re.compile(r"[0-9]{1,15}(\.[0-9]{1,15})?")
_RETRY = b"retry: 1000\n\n"
_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}


class Start(NamedTuple):
    after: str | None
    whole_visit: bool = False


def resume_point(headers: Mapping[str, str], query: Mapping[str, str]) -> Start:
    """A browser that reconnects repeats its first URL, so the header has to win."""
    after = headers.get("last-event-id") or query.get("after")
    return Start(after) if after else Start(query.get("visit_at") or None, whole_visit=True)


async def open_stream(run: Run, start: Start, detail: Detail) -> Reply:
    """Raises for what can be known before the reply starts, except an outage."""
    try:
        status, after = await run.status(keys=[]), start.after
    except StoreError as error:
        # An EventSource gives up for good on a 503, but comes back after an empty stream.
        log.warning("stream_interrupted", run_id=run.id, error=str(error))
        return Reply(_RETRY, headers=dict(_HEADERS))
    if not _CURSOR.fullmatch(after or "0") or _event_id(after) > int(status.cursor):
        raise InvalidCursor(f"{checks.shown(after)} is not the id of an event of this stream.")
    if status.status in ENDED and start == Start(status.cursor):
        # The one reply after which an EventSource stops reconnecting.
        return Reply(status=204)
    return Reply(_frames(run, start, detail), headers=dict(_HEADERS))


async def reply_for_own_route(app: Queuety, run_id: str, start: Start, detail: Detail) -> Reply:
    if detail not in get_args(Detail):
        known = checks.listed(get_args(Detail))
        raise InvalidValue(f"detail must be one of {known}, not {checks.shown(detail)}.")
    try:
        return await open_stream(app.get_run(run_id), start, detail)
    except problems.EXPECTED as error:
        return problems.as_reply(error)


def _frame(kind: str, data: Any, cursor: str | None = None) -> bytes:
    # JSON escapes line breaks, so no text can start a field or a frame of its own.
    head = f"id: {cursor}\n" if cursor else ""
    return f"{head}event: {kind}\ndata: ".encode() + msgspec.json.encode(data) + b"\n\n"


def _chunk_data(chunk: Chunk) -> dict[str, Any]:
    data = {"kind": chunk.kind, "text": chunk.text, "visit": chunk.visit, "attempt": chunk.attempt}
    if chunk.kind != "text":
        data["value"] = chunk.value
    return data if chunk.index is None else data | {"index": chunk.index}


def _event_id(cursor: str | None) -> int:
    return int((cursor or "0").partition(".")[0])


async def _start_of_visit(run: Run, event_id: int) -> str:
    """The cursor of the first event of the visit that this event belongs to.

    A chart's visits overlap, so there it is the start of the oldest action that is going.
    """
    past = await chart_at(run, event_id) if event_id else None
    going = [past.chart.visits[name] for name in past.chart.causes] if past and past.chart else []
    visit = None
    for end in range(event_id, 0, -_EVENTS_BACK):
        offset = max(0, end - _EVENTS_BACK)
        page = await run.timeline(end - offset, offset, with_state=False)
        for event in reversed([each for each in page if each.id <= end]):
            visit = visit or event.visit
            if going and (event.event, event.visit) == ("action_enqueued", min(going)):
                return str(event.id)
            if not going and event.visit != visit:
                return str(event_id)
            event_id = event.id
    return str(event_id)


async def _ending(run: Run) -> str | None:
    try:
        status = (await run.status(keys=[])).status
    except RunNotFound:
        return "deleted"
    return status if status in ENDED else None


async def _frames(run: Run, start: Start, detail: Detail) -> AsyncGenerator[bytes]:
    yield _RETRY
    after = start.after
    try:
        if start.whole_visit:
            after = await _start_of_visit(run, _event_id(after))
        position = Position(run)
        if detail == "names" and _event_id(after):
            await position.start_after(_event_id(after))
        async with aclosing(run.watch(after, with_state=detail == "state")) as items:
            async for item in items:
                if isinstance(item, Chunk):
                    yield _frame("chunk", _chunk_data(item), item.cursor)
                elif detail != "names":
                    yield _frame("timeline", item, item.cursor)
                elif await position.moves_at(item):
                    yield _frame("state", position.shown, item.cursor)
                after = item.cursor
        if ending := await _ending(run):
            yield _frame("end", {"status": ending}, after)
    except StoreError as error:
        # The reader reconnects, and goes on from its last id.
        log.warning("stream_interrupted", run_id=run.id, error=str(error))
    except problems.EXPECTED as error:
        yield _frame("refused", problems.describe(error)[1])


async def pour(
    frames: AsyncGenerator[bytes],
    write: Callable[[bytes], Awaitable[None]],
    should_stop: Callable[[], bool],
) -> None:
    """Write frames until they end, the reader has gone or the server is stopping."""
    async with anyio.create_task_group() as tasks:

        async def send(frame: bytes) -> None:
            try:
                await write(frame)
            except OSError:
                tasks.cancel_scope.cancel()

        async def relay() -> None:
            async with aclosing(frames):
                async for frame in frames:
                    await send(frame)
                    # A long backlog must not keep the loop, or a cancellation, waiting.
                    await anyio.lowlevel.checkpoint()
            tasks.cancel_scope.cancel()

        tasks.start_soon(relay)
        for tick in itertools.count(1):
            await anyio.sleep(_TICK_SECONDS)
            if should_stop():
                tasks.cancel_scope.cancel()
            elif tick % _TICKS_PER_KEEP_ALIVE == 0:
                await send(b": keep-alive\n\n")
