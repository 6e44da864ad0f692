"""List live jobs, by merging the lanes, timers or wait queues of all shards.

Nothing indexes them, so that enqueueing pays nothing. A page reads on, in bounded calls, past
whatever it does not want.
"""

import asyncio
import base64
from collections.abc import AsyncIterator
from typing import Annotated, Final, Literal

import msgspec

from queuety_async.jobs import reading
from queuety_async.jobs.filters import JobFilter
from queuety_async.model import checks
from queuety_async.model.errors import InvalidCursor, InvalidValue
from queuety_async.model.job_records import JobInfo
from queuety_async.model.records import Page
from queuety_async.store.operations import job_lists, jobs
from queuety_async.store.operations.job_lists import MOST_ITEMS, Place, Position, Source
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import run_task

STATUSES: Final = ("pending", "delayed", "parked", "behind", "processing", "buried")
_read_cursor = msgspec.msgpack.Decoder(
    tuple[str, tuple[Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)], str]]
).decode


class RunWork(msgspec.Struct):
    """An action, step or branch, among the jobs."""

    run_id: str
    cursor: str


def checked_status(status: object) -> Place | Literal["buried"]:
    if isinstance(status, str) and status.lower() in ("completed", "cancelled"):
        raise InvalidValue(f"{status.lower()} jobs are not indexed; look one up by its id.")
    return checks.one_of(status, STATUSES, "status")


def _cursor(place: Place, position: Position) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode((place, position))).decode().rstrip("=")


def _position(place: Place, cursor: str) -> Position:
    try:
        its_place, position = _read_cursor(base64.urlsafe_b64decode(cursor + "=="))
    except (TypeError, ValueError):
        its_place = None
    if its_place != place:
        raise InvalidCursor(f"{checks.shown(cursor)} is not the cursor of a list of {place} jobs.")
    return position


async def _merged(
    sources: list[Source], after: Position | None, count: int
) -> AsyncIterator[list[tuple[Position, str]]]:
    """All their refs in order. Only the source that is furthest behind reads on."""
    reached, held = dict[Source, Position](), list[tuple[Position, str]]()
    while sources:
        count = min(count, MOST_ITEMS)
        stretches = await asyncio.gather(*(source(after, count) for source in sources))
        for source, stretch in zip(sources, stretches, strict=True):
            held += stretch.refs
            reached.pop(source, None)
            if stretch.reached:
                reached[source] = stretch.reached
        after = min(reached.values(), default=None)
        yield sorted(each for each in held if not after or each[0] <= after)
        held = [each for each in held if after and each[0] > after]
        sources, count = [source for source in reached if reached[source] == after], count * 2


async def _taken(
    wanted: JobFilter, refs: list[tuple[Position, str]]
) -> list[tuple[Position, Shard, str]]:
    """Those of these tasks that the filter takes."""
    shard_of = wanted.runtime.store.shard_of
    kept = ((at, ref) for at, ref in refs if wanted.with_runs or not run_task(ref))
    found = [(at, shard, ref) for at, ref in kept if (shard := shard_of(ref.partition("/")[0]))]
    if not wanted.needs_labels:
        return found
    labels = await job_lists.labels(each[1:] for each in found)
    return [each for each in found if each[2] in labels and wanted.takes(labels[each[2]])]


async def work(
    wanted: JobFilter, place: Place, limit: int, cursor: str | None, budget: str | None = None
) -> Page[JobInfo | RunWork]:
    """`budget` narrows parked work to what that one holds up."""
    runtime, after = wanted.runtime, None if cursor is None else _position(place, cursor)
    found: dict[str, tuple[Position, JobInfo | RunWork]] = {}

    async def add(position: Position, shard: Shard, job_id: str) -> None:
        if task := run_task(job_id):
            found[job_id] = position, RunWork(task.run_id, _cursor(place, position))
            return
        stored = await jobs.read(shard, job_id)
        if stored and stored.status == place:
            # For a job in a lane, the reason would take several calls.
            is_held = place in ("delayed", "parked", "behind")
            why = await reading.waiting_for(runtime, shard, job_id, stored) if is_held else None
            info = reading.to_info(job_id, stored, why)
            found[job_id] = position, msgspec.structs.replace(info, cursor=_cursor(place, position))

    by_shard = (
        job_lists.sources(shard, place, wanted.queue, wanted.with_runs, budget)
        for shard in runtime.store.shards
    )
    sources = [source for each in await asyncio.gather(*by_shard) for source in each]
    async for refs in _merged(sources, after, limit + 1):
        taken = await _taken(wanted, refs)
        while taken and (room := limit + 1 - len(found)):
            await asyncio.gather(*(add(*each) for each in taken[:room]))
            taken = taken[room:]
        if len(found) > limit:
            break
    if cursor is None:
        wanted.check_spelling()
    rows = [info for _, info in sorted(found.values(), key=lambda row: row[0])]
    return Page(rows[:limit], rows[limit - 1].cursor if len(rows) > limit else None)
