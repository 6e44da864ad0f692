"""List, count, retry and purge dead letters.

The index has them by queue and time. Handler and error class are read from each job, so a filter
on those costs a look at every dead letter that it passes over.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Literal

from queuety_async.jobs import reading
from queuety_async.jobs.control import control
from queuety_async.jobs.filters import JobFilter
from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs.listing import counts_by_shard
from queuety_async.model import checks
from queuety_async.model.errors import JobNotFound, WrongStatus
from queuety_async.model.job_records import DeadLetterCount, JobInfo
from queuety_async.model.records import Page
from queuety_async.store.operations import index, job_lists, jobs
from queuety_async.store.operations.index import Item
from queuety_async.store.operations.job_lists import MOST_ITEMS, Label


def _start(until: datetime | None, cursor: str | None = None) -> str | None:
    if until is None:
        return cursor
    bound = index.cursor_from(checks.zoned(until, "until"))
    return bound if cursor is None else min(bound, index.checked_cursor(cursor))


async def _items(wanted: JobFilter, before: str | None, count: int) -> AsyncIterator[list[Item]]:
    """Those of its queue, latest first, in pages that grow from `count`."""
    by_shard = await counts_by_shard(wanted.runtime)
    buckets = {shard: index.dead_buckets(counted, wanted.queue) for shard, counted in by_shard}
    while True:
        items, before = await index.newest(buckets, before, min(count, MOST_ITEMS))
        yield items
        if before is None:
            return
        count *= 2


async def _taken(wanted: JobFilter, items: list[Item]) -> dict[Item, Label]:
    labels = await job_lists.labels((item.shard, item.id) for item in items)
    # One that has been retried since has another entry, even if it is dead again.
    return {
        item: label
        for item in items
        if (label := labels.get(item.id))
        and label.entry + item.id == item.cursor
        and wanted.takes(label)
    }


async def page(
    wanted: JobFilter, until: datetime | None, limit: int, cursor: str | None
) -> Page[JobInfo]:
    found: list[JobInfo] = []
    async for listed in _items(wanted, _start(until, cursor), limit + 1):
        items = list(await _taken(wanted, listed)) if wanted.needs_labels else listed
        while items and (room := limit + 1 - len(found)):
            some, items = items[:room], items[room:]
            stored = await asyncio.gather(*(jobs.read(item.shard, item.id) for item in some))
            found += (
                reading.to_info(item.id, job)
                for item, job in zip(some, stored, strict=True)
                if job and job.entry + item.id == item.cursor
            )
        if len(found) > limit:
            return Page(found[:limit], found[limit - 1].cursor)
    if cursor is None:
        wanted.check_spelling()
    return Page(found)


async def counts(wanted: JobFilter, until: datetime | None) -> list[DeadLetterCount]:
    sizes, latest = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
    async for items in _items(wanted, _start(until), MOST_ITEMS):
        for label in (await _taken(wanted, items)).values():
            group = label.lane.queue, label.handler, label.error_class
            sizes[group] += 1
            latest.setdefault(group, label.entry)
    wanted.check_spelling()
    return [
        DeadLetterCount(*group, size, index.stamp_moment(latest[group]))
        for group, size in sizes.most_common()
    ]


async def apply_to_all(
    action: Literal["retry", "purge"], wanted: JobFilter, until: datetime | None, age_ms: int = 0
) -> int:
    async def apply(item: Item) -> bool:
        if age_ms and index.stamp_ms(item.cursor) > item.shard.clock_ms() - age_ms:
            return False
        try:
            await control(wanted.runtime, item.id, action, item.cursor.removesuffix(item.id))
        except (JobNotFound, WrongStatus):
            return False  # Someone else got to it first, or a live job has its key.
        return True

    done = 0
    with Partly() as partly:
        async for listed in _items(wanted, _start(until), MOST_ITEMS):
            items = list(await _taken(wanted, listed)) if wanted.needs_labels else listed
            done += sum(await partly.gather(map(apply, reversed(items))))
    wanted.check_spelling()
    return done
