"""Write a namespace that nobody is using to a file."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import BinaryIO

import msgspec

from queuety_async.model import limits
from queuety_async.model.errors import InvalidValue, NotFound, WrongStatus
from queuety_async.store import bundles
from queuety_async.store.keys import FIXED, NAMES
from queuety_async.store.operations import archiving, index, namespaces, relaying, tasks, upkeep
from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.store import Store
from queuety_async.store.transfer import frames

# The target has its own. The outbox is emptied first, and resting runs are found again.
_LEFT_BEHIND = ("meta", "absent", "outbox", "resting", "garbage")
_LASTING_FIELDS = ("first_layout", "clock")
_KEYS_AT_ONCE, _RUNS_A_PAGE, _KEYS_A_FRAME = 64, 500, 500
_RUN_KEYS = [NAMES[part] for part in ("run", "side", "timeline", "chunks")]
_STOP = "Stop its workers and whatever sends it work, and export again."


async def export_namespace(store: Store, file: BinaryIO) -> frames.Summary:
    await _settle(store)
    export = _Export(store, file)
    for shard in store.shards:
        await shard.write("HSET", "meta", "moving", export.id)
    # Someone who wrote before the last mark was made may have left an effect.
    await _empty_outboxes(store.shards)
    for shard in store.shards:
        await export.add(shard)
    for shard in store.shards:
        if await shard.field("meta", "moving") != export.id:
            raise WrongStatus(f"the namespace {store.namespace!r} changed meanwhile. {_STOP}")
        await shard.write("HDEL", "meta", "moving")
    return export.finish()


async def _settle(store: Store) -> None:
    """Put the tasks that dead workers held back in their queues."""
    if not await store.shards[0].field("meta", "layout"):
        raise NotFound(f"{store.server.name} has no namespace {store.namespace!r}.")
    for shard in store.shards:
        if await shard.field("meta", "moving") == "import":
            raise WrongStatus(f"the namespace {store.namespace!r} is half imported.")
        if await tasks.workers(shard):
            raise WrongStatus(f"workers are serving the namespace {store.namespace!r}. {_STOP}")
    for shard in store.shards:
        for token in await shard.read(TEXTS, "ZRANGE", "workers", 0, -1):
            await tasks.give_up_lease(shard, token)
            await upkeep.evict(shard, token)


async def _empty_outboxes(shards: Sequence[Shard]) -> None:
    while any([await shard.write("XLEN", "outbox") for shard in shards]):
        for shard in shards:
            await relaying.flush(shard, shards)


def _named_in(name: str, values: msgspec.Raw) -> list[str]:
    """The keys that are found through a page of this one."""
    if name not in ("jobs", "lanes", "timers"):
        return []
    first, step = {"jobs": (0, 2), "lanes": (0, 1), "timers": (1, 2)}[name]
    texts = [msgspec.msgpack.decode(each) for each in bundles.read_values(values)[first::step]]
    if name == "timers":
        timers = (each.partition("\n") for each in texts)
        return [NAMES[kind] + minute for kind, _, minute in timers if kind == "statistics"]
    return [NAMES["side" if name == "jobs" else "lane"] + each for each in texts]


class _Export:
    def __init__(self, store: Store, file: BinaryIO) -> None:
        self.id = secrets.token_hex(8)
        self._store, self._file = store, file
        self._summary = frames.Summary(len(store.shards))
        self._frame, self._size = frames.Frame(self.id, 1, 0), 0
        self._identity = ""

    async def add(self, shard: Shard) -> None:
        self._flush()
        self._frame.shard = shard.number
        self._identity = await archiving.identity(shard) or ""
        for field in _LASTING_FIELDS:
            if value := await shard.field("meta", field):
                self._add_page(
                    ("meta", "hash", msgspec.Raw(msgspec.msgpack.encode([field, value])))
                )
        for name in FIXED:
            if name not in _LEFT_BEHIND:
                await self._add_key(shard, name)
        cursor = None
        while True:
            items, cursor = await index.runs_before(shard, cursor, _RUNS_A_PAGE)
            self._summary.runs += len(items)
            await self._add_keys(shard, [start + each.id for each in items for start in _RUN_KEYS])
            if cursor is None:
                return

    async def _add_keys(self, shard: Shard, names: list[str]) -> None:
        for first in range(0, len(names), _KEYS_AT_ONCE):
            some = names[first : first + _KEYS_AT_ONCE]
            await asyncio.gather(*(self._add_key(shard, name) for name in some))

    async def _add_key(self, shard: Shard, name: str) -> None:
        position = None
        while position != "0":
            page = await namespaces.read(shard, name, position or "0")
            if page.kind != "none":
                for values in bundles.split(page.values, page.kind in ("hash", "zset")):
                    self._add_page((name, page.kind, values))
            if page.object:
                await self._add_object(f"{name.removeprefix(NAMES['run'])}/{page.object}")
            named, position = _named_in(name, page.values), page.position
            self._summary.jobs += len(named) * (name == "jobs")
            await self._add_keys(shard, named)

    async def _add_object(self, name: str) -> None:
        data = await self._store.archive.get(self._identity, name)
        try:
            bundles.checked_body(data)
        except InvalidValue:
            raise self._store.archive.lost(self._identity, name, "is damaged") from None
        self._make_room(len(data))
        self._frame.objects[name] = data
        self._summary.archived += 1

    def _add_page(self, page: namespaces.KeyValues) -> None:
        self._make_room(len(page[2]))
        self._frame.pages.append(page)

    def _make_room(self, size: int) -> None:
        if self._size + size > limits.REPLY_BYTES or len(self._frame.pages) == _KEYS_A_FRAME:
            self._flush()
        self._size += size

    def _flush(self) -> None:
        frame = self._frame
        if frame.pages or frame.objects or frame.summary:
            frames.write(self._file, frame)
            self._frame, self._size = frames.Frame(self.id, frame.number + 1, frame.shard), 0

    def finish(self) -> frames.Summary:
        self._frame.summary = self._summary
        self._flush()
        return self._summary
