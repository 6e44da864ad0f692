"""Say how the archive is doing, or whether one is needed."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

import anyio

from queuety_async.model.errors import ConfigurationError, StoreError
from queuety_async.model.records import moment
from queuety_async.model.run_records import ArchiveInfo
from queuety_async.store.operations import archiving, index
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store

_REACH_SECONDS = 2
# A sample of the newest runs alone would miss that they grow.
_SAMPLED_AGES = [timedelta(hours=hours) for hours in (0, 1, 24, 24 * 7, 24 * 30)]
_SAMPLED_AT_EACH = 10


async def archive_info(store: Store) -> ArchiveInfo:
    objects = store.archive
    surveys = await asyncio.gather(*(archiving.survey(s, objects.settings) for s in store.shards))
    identity = next((each.identity for each in surveys if each.identity), None)
    location = objects.name if objects.is_set else "not named here" if identity else None
    return ArchiveInfo(
        location,
        await _problem(store, identity) if location else None,
        not location and await _runs_fill_redis(store, surveys),
        *(
            sum(getattr(each, figure) for each in surveys)
            for figure in ("runs", "bytes", "backlog", "waking", "garbage")
        ),
    )


async def _problem(store: Store, identity: str | None) -> str | None:
    try:
        with anyio.fail_after(_REACH_SECONDS):
            await (store.archive.verify(identity) if identity else store.archive.try_listing())
    except (StoreError, ConfigurationError, TimeoutError) as error:
        return str(error) or f"the archive {store.archive.name} gave no answer in time."
    return None


async def _runs_fill_redis(store: Store, surveys: Sequence[archiving.ArchiveSurvey]) -> bool:
    halves = [(each.maxmemory or each.system_memory) / 2 for each in surveys]
    if not any(0 < half < each.used for half, each in zip(halves, surveys, strict=True)):
        return False
    sizes = await asyncio.gather(*map(_size_of_runs, store.shards))
    return any(
        sum(sizes[number] for number in server.shards) > halves[server.shards[0]]
        for server in await store.servers()
        if server.shards
    )


async def _size_of_runs(shard: Shard) -> float:
    """An estimate, in bytes."""
    sample = set[str]()
    for age in _SAMPLED_AGES:
        cursor = index.cursor_from(moment(shard.clock_ms()) - age)
        sample.update(i.id for i in (await index.runs_before(shard, cursor, _SAMPLED_AT_EACH))[0])
    sizes = await asyncio.gather(*(archiving.weigh(shard, each) for each in sample))
    count = sum(each.size for each in index.run_buckets(await index.counts(shard)))
    return count * sum(sizes) / max(1, len(sizes))
