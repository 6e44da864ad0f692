"""The file of an exported namespace: a mark, and then bundles that each follow their length."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from queuety_async.model import limits
from queuety_async.model.errors import InvalidValue
from queuety_async.store import bundles
from queuety_async.store.operations.namespaces import KeyValues

_MARK, _LENGTH = b"queuety-namespace\0", struct.Struct(">I")


class Summary(msgspec.Struct):
    shards: int
    runs: int = 0
    archived: int = 0
    jobs: int = 0


class Frame(msgspec.Struct):
    """Frames count from 1. The last, and no other, has the `summary`."""

    export_id: str
    number: int
    shard: int
    pages: list[KeyValues] = []
    objects: dict[str, bytes] = {}
    summary: Summary | None = None


def write(file: BinaryIO, frame: Frame) -> None:
    data = bundles.write(frame)
    file.write(_MARK * (frame.number == 1) + _LENGTH.pack(len(data)) + data)


def read(file: BinaryIO) -> Iterator[Frame]:
    """Raises unless the file is one whole export."""
    file.seek(0)
    if file.read(len(_MARK)) != _MARK:
        raise InvalidValue("that is not a namespace; give the file that `queuety export` wrote.")
    last = None
    while not (last and last.summary):
        if len(start := file.read(_LENGTH.size)) < _LENGTH.size:
            raise InvalidValue("the export is cut short: its end is missing.")
        if (length := _LENGTH.unpack(start)[0]) > limits.BUNDLE_BYTES * 1.01:
            raise bundles.too_large()
        frame = bundles.read_as(file.read(length), Frame)
        follows = (last.export_id, last.number + 1) if last else (frame.export_id, 1)
        if (frame.export_id, frame.number) != follows:
            raise InvalidValue("the export is altered: its parts are out of order.")
        yield (last := frame)
    if file.read(1):
        raise InvalidValue("the export is altered: something follows its end.")
