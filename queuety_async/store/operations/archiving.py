"""Operations that move runs between Redis and the archive (`lua/runs/archive`)."""

from asyncio import Future
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec

from queuety_async.store.operations.moving import Absent, Piece
from queuety_async.store.settings import ArchiveSettings
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

# What a worker has taken and not finished is due again after this.
_CLAIM_MS = 10_000
_LATE_UPLOAD_MS = 600_000
Chore: TypeAlias = Literal["old_runs", "orphans"]


class ArchiveSurvey(msgspec.Struct, array_like=True):
    """`backlog` are the `resting` runs that are due, and `collectable` the `garbage` that is."""

    identity: str
    used: int
    maxmemory: int
    system_memory: int
    runs: int
    bytes: int
    resting: int
    backlog: int
    waking: int
    due_to_wake: int
    garbage: int
    collectable: int

    @property
    def fullness(self) -> float:
        return self.used / self.maxmemory if self.maxmemory else 0


_SURVEY = Operation[ArchiveSurvey]("survey_archive", Access.READS)
_TAKE_RESTING = Operation[tuple[str, list[str]]]("take_resting")
_TAKE_DUE = Operation[list[str]]("take_due")
_ARCHIVE = Operation[bool]("archive_run")
_WEIGH = Operation[int]("weigh_run", Access.READS)
_OFFER = Operation[bool]("offer_runs")
_NOTE_ORPHANS = Operation[bool]("note_orphans")
# A full Redis takes a run back only for a call that it would take anyway.
_RESTORE = Operation[int | None]("restore_run", routes=True)
_RESTORE_IF_ROOM = Operation[int | None]("restore_run", Access.ADDS_WORK, routes=True)


def survey(shard: Shard, settings: ArchiveSettings) -> Future[ArchiveSurvey]:
    return shard.call(_SURVEY, (settings.after_ms, settings.grace_ms))


def take_resting(shard: Shard, rested_ms: int, most: int) -> Future[tuple[str, list[str]]]:
    return shard.call(_TAKE_RESTING, (rested_ms, most))


def take_due(
    shard: Shard, which: Literal["waking", "garbage"], age_ms: int, most: int
) -> Future[list[str]]:
    return shard.call(_TAKE_DUE, (which, age_ms, _CLAIM_MS, most))


def archive(
    shard: Shard, run_id: str, claim: str, version: str, digest: str, size: int
) -> Future[bool]:
    arguments = (run_id, claim, version, digest, size)
    return shard.call(_ARCHIVE, arguments, shard.keys.run_with_chunks(run_id))


def give_up(shard: Shard, run_id: str, claim: str, grace_ms: int) -> Future[bool]:
    """An upload that has failed may yet arrive, so its object is not deleted at once."""
    arguments = (run_id, claim, None, None, None, max(0, grace_ms - _LATE_UPLOAD_MS))
    return shard.call(_ARCHIVE, arguments, shard.keys.run_with_chunks(run_id))


def restore(
    shard: Shard, absent: Absent, needs_room: bool, done: int, page: list[Piece], total: int
) -> Future[int | None]:
    arguments = (absent.run_id, absent.name, done, page, total)
    keys = shard.keys.run_with_chunks(absent.run_id)
    return shard.call(_RESTORE_IF_ROOM if needs_room else _RESTORE, arguments, keys)


async def wake(shard: Shard, run_id: str) -> None:
    keys = shard.keys.run_with_chunks(run_id)
    while await shard.call(_RESTORE_IF_ROOM, (run_id,), keys) is not None:
        pass


def weigh(shard: Shard, run_id: str) -> Future[int]:
    return shard.call(_WEIGH, (run_id,), shard.keys.run_with_chunks(run_id))


def offer(shard: Shard, run_ids: Sequence[str]) -> Future[bool]:
    return shard.call(_OFFER, (run_ids,), [shard.keys.named("run", each) for each in run_ids])


def note_orphans(shard: Shard, objects: Sequence[str]) -> Future[bool]:
    keys = [shard.keys.named("run", each.partition("/")[0]) for each in objects]
    return shard.call(_NOTE_ORPHANS, (objects,), keys)


def forget_garbage(shard: Shard, objects: Sequence[str]) -> Future[int]:
    return shard.write("ZREM", "garbage", *objects)


async def identity(shard: Shard) -> str | None:
    return await shard.field("meta", "archive")


async def record_identity(shard: Shard, offered: str) -> bool:
    """Unless it has one."""
    return bool(await shard.write("HSETNX", "meta", "archive", offered))


async def progress(shard: Shard, chore: Chore) -> str | None:
    return await shard.field("meta", f"archive:{chore}")


async def note_progress(shard: Shard, chore: Chore, value: str | int) -> None:
    await shard.write("HSET", "meta", f"archive:{chore}", value)
