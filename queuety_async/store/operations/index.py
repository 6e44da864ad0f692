"""Read the index of runs, dead letters and undelivered events (`index.lua`)."""

import asyncio
import heapq
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from queuety_async.model import checks
from queuety_async.model.codec import Fields
from queuety_async.model.enums import RejectReason
from queuety_async.model.errors import InvalidCursor
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

UNDELIVERED = "undelivered\n"
_STAMP_LENGTH = 16
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class RunBucket(NamedTuple):
    bucket: str
    definition: str
    state: str
    status: str
    size: int


class Item(NamedTuple):
    cursor: str
    id: str
    shard: Shard


class Undelivered(msgspec.Struct, array_like=True):
    id: str
    stamp: str
    run_id: str
    event: str
    payload: Fields
    reason: RejectReason
    detail: str
    state: str = ""


_LIST = Operation[list[str]]("list_index", Access.READS)
_UNDELIVERED = Operation[Undelivered | None]("read_undelivered", Access.READS)
_DISCARD = Operation[Undelivered | None]("read_undelivered")


async def counts(shard: Shard) -> dict[str, int]:
    return {name: int(count) for name, count in (await shard.fields("counts")).items()}


def run_buckets(counted: Mapping[str, int]) -> Iterator[RunBucket]:
    for bucket, size in counted.items():
        parts = bucket.split("\n")
        if len(parts) == 4:
            yield RunBucket(bucket, parts[0], parts[1], parts[2], size)


def live_places(counted: Mapping[str, int]) -> Iterator[tuple[str, str, int]]:
    """The definition, state and size of each bucket of live runs, or of their regions' leaves."""
    for bucket, size in counted.items():
        parts = bucket.removeprefix("leaf\n").split("\n")
        if len(parts) == 4 and parts[2] in ("live", "running", "waiting", "paused"):
            yield parts[0], parts[1], size


def run_bucket(definition_id: str, state: str, status: str) -> str:
    return f"{definition_id}\n{state}\n{status}\n"


def leaf_bucket(definition_id: str, leaf: str, status: str) -> str:
    """See `chart_saving.lua`."""
    phase = "live" if status in ("running", "waiting") else status
    return f"leaf\n{definition_id}\n{leaf}\n{phase}\n"


def dead_buckets(counted: Mapping[str, int], queue: str | None) -> list[str]:
    start = "dead\n" if queue is None else f"dead\n{queue}\n"
    return [bucket for bucket in counted if bucket.startswith(start)]


def stamp_ms(stamp: str) -> float:
    return int(stamp[:_STAMP_LENGTH]) / 1000


def stamp_moment(stamp: str) -> datetime:
    return _EPOCH + int(stamp[:_STAMP_LENGTH]) * _MICROSECOND


def cursor_from(latest: datetime) -> str:
    """The cursor after which come the items of that moment and all earlier ones."""
    stamp = min(max((latest - _EPOCH) // _MICROSECOND, 0), 10**_STAMP_LENGTH - 1)
    return f"{stamp:0{_STAMP_LENGTH}}z"


def checked_cursor(cursor: object) -> str:
    if not (isinstance(cursor, str) and re.fullmatch(r"\d{16}[0-9a-z.-]{1,100}", cursor)):
        raise InvalidCursor(f"{checks.shown(cursor)} is not the cursor of a listing.")
    return cursor


async def newest(
    buckets: Mapping[Shard, Sequence[str]],
    before: str | None,
    count: int,
    where: Fields | None = None,
) -> tuple[list[Item], str | None]:
    """A page of the items in these buckets, and the cursor of the next page if there is one.

    A definition's id stands for all its buckets. `where` narrows runs by their indexed keys.
    """
    before = None if before is None else checked_cursor(before)
    shards = [shard for shard in buckets if buckets[shard]]
    pages = await asyncio.gather(
        *(
            shard.call(_LIST, (dict.fromkeys(buckets[shard], True), before, count + 1, where))
            for shard in shards
        )
    )
    by_shard = (
        [Item(item, item[_STAMP_LENGTH:], shard) for item in page]
        for shard, page in zip(shards, pages, strict=True)
    )
    merged = heapq.merge(*by_shard, key=lambda item: item.cursor, reverse=True)
    items = list(itertools.islice(merged, count + 1))
    return items[:count], items[count - 1].cursor if len(items) > count else None


def undelivered(
    shard: Shard, identifier: str, remove: bool = False
) -> asyncio.Future[Undelivered | None]:
    return shard.call(_DISCARD if remove else _UNDELIVERED, (identifier, remove))


async def runs_before(
    shard: Shard, cursor: str | None, count: int
) -> tuple[list[Item], str | None]:
    """A page of all the shard's runs, as `newest` gives it."""
    definitions = {each.definition for each in run_buckets(await counts(shard))}
    return await newest({shard: [*definitions]}, cursor, count)
