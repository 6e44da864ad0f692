"""Operations that take a run's own keys out of Redis, and put them into one."""

from asyncio import Future

import msgspec

from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

# The number of one of the run's keys, and some of its values, which only Lua reads.
Piece = tuple[int, msgspec.Raw]


class Absent(msgspec.Struct, frozen=True):
    """An archived run, its object, and the part that a call lacked. With none, it must come back.

    With no `name` it is back already, and effects are still held for it.
    """

    run_id: str
    archive: str
    name: str = ""
    digest: str = ""
    bytes: int = 0
    part: int | None = None

    @property
    def object(self) -> str:
        """Runs that were archived together have one `name`."""
        return f"{self.run_id}/{self.name}"


class ExportPage(msgspec.Struct, array_like=True):
    """`version` differs whenever the run has changed."""

    version: str
    view: RunView
    definitions: list[str]
    pieces: list[Piece]
    part: int
    position: str
    absent: Absent | None = None


_EXPORT = Operation[ExportPage | None]("export_run", Access.READS)
_STAGE = Operation[str]("stage_run", Access.ADDS_WORK)
_IMPORT = Operation[str]("import_run", Access.ADDS_WORK, routes=True)


def export(shard: Shard, run_id: str, after: ExportPage | None) -> Future[ExportPage | None]:
    place = (after.part, after.position) if after else (1, "0")
    return shard.call(_EXPORT, (run_id, *place), shard.keys.run_with_chunks(run_id))


def stage(shard: Shard, run_id: str, importer: str, piece: Piece | None) -> Future[str]:
    return shard.call(
        _STAGE, (run_id, importer, *(piece or ())), shard.keys.run_with_chunks(run_id)
    )


def finish_import(shard: Shard, run_id: str, importer: str) -> Future[str]:
    return shard.call(_IMPORT, (run_id, importer), shard.keys.run_with_chunks(run_id))
