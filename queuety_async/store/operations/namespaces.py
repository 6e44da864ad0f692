"""Operations that copy every key of a shard out of Redis, and into another."""

from asyncio import Future
from typing import Literal, TypeAlias

import msgspec

from queuety_async.store.keys import FIXED
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation

# A key's name without its prefix, its type, and some of its values.
KeyValues: TypeAlias = tuple[str, str, msgspec.Raw]
Beginning: TypeAlias = Literal["begun", "done", "in use", "another"]
# A shard that has been used and emptied may have these.
_LASTING = ("meta", "definitions", "definition_uses", "outbox")


class KeyPage(msgspec.Struct, array_like=True):
    """`position` is "0" after the last. `object` is the name of an archived run's."""

    kind: str
    values: msgspec.Raw
    position: str
    object: str


_READ = Operation[KeyPage]("read_key", Access.READS)
_WRITE = Operation[bool]("write_keys", Access.ADDS_WORK)
_BEGIN = Operation[Beginning]("begin_import", Access.ADDS_WORK)
_MAY_BEGIN = Operation[Beginning]("begin_import", Access.READS)


def read(shard: Shard, name: str, position: str) -> Future[KeyPage]:
    return shard.call(_READ, (name, position), (shard.keys.fixed(name),))


def write(shard: Shard, number: int, pages: list[KeyValues]) -> Future[bool]:
    return shard.call(_WRITE, (number, pages), [*{shard.keys.fixed(page[0]) for page in pages}])


def begin_import(shard: Shard, export_id: str, dry_run: bool) -> Future[Beginning]:
    names = [name for name in FIXED if name not in _LASTING]
    operation = _MAY_BEGIN if dry_run else _BEGIN
    return shard.call(operation, (export_id, names, dry_run), [*map(shard.keys.fixed, names)])
