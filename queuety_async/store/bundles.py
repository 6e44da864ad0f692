"""The bytes of what is exported: a mark, its format, a SHA-256, and compressed MessagePack."""

import hashlib
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from queuety_async.model import limits
from queuety_async.model.errors import InvalidValue, LimitExceeded
from queuety_async.store.keys import FORMAT
from queuety_async.store.operations.moving import Piece

Content = TypeVar("Content")

_MARK = b"queuety-run\0"
_DIGEST_AT = len(_MARK) + 1
_BODY_AT = _DIGEST_AT + hashlib.sha256().digest_size
HASH_PARTS = (1, 2)
# A piece is written in one call, with a few small arguments.
_MOST_PIECE_BYTES = limits.COMMIT_BYTES - 4096
read_values = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Bundle(msgspec.Struct):
    """`definitions` are documents: the run's own, and those that its history names."""

    run_id: str
    key: str
    definitions: list[str]
    pieces: list[Piece]


def too_large() -> LimitExceeded:
    return LimitExceeded(f"a bundle holds at most {limits.BUNDLE_BYTES >> 20} MiB, uncompressed.")


def digest(data: bytes) -> str:
    """Enough of a bundle's checksum to tell it from another."""
    return data[_DIGEST_AT : _DIGEST_AT + 8].hex()


def split(values: msgspec.Raw, in_pairs: bool) -> list[msgspec.Raw]:
    """Redis gives a few fields at a time, however large. It must be able to take them back."""
    if len(values) <= 2 * limits.REPLY_BYTES:
        return [values]
    items, step = read_values(values), 1 + in_pairs
    found = [msgspec.msgpack.encode(items[n : n + step]) for n in range(0, len(items), step)]
    if max(map(len, found)) > _MOST_PIECE_BYTES:
        raise LimitExceeded(f"a record of over {limits.COMMIT_BYTES >> 20} MiB cannot be moved.")
    return [*map(msgspec.Raw, found)]


def pages(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """As many as one script call should take."""
    page, size = list[Piece](), 0
    for piece in pieces:
        if page and size + len(piece[1]) > limits.REPLY_BYTES:
            yield page
            page, size = [], 0
        page.append(piece)
        size += len(piece[1])
    if page:
        yield page


def write(content: msgspec.Struct) -> bytes:
    import zstandard

    packed = msgspec.msgpack.encode(content)
    if len(packed) > limits.BUNDLE_BYTES:
        raise too_large()
    body = zstandard.compress(packed)
    return _MARK + bytes([FORMAT]) + hashlib.sha256(body).digest() + body


def checked_body(data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray) or not data.startswith(_MARK):
        raise InvalidValue("that is not a bundle; give the bytes that `export` returned.")
    if data[len(_MARK) : _DIGEST_AT] > bytes([FORMAT]):
        raise InvalidValue(
            f"the bundle is in format {data[len(_MARK)]}, and this version reads formats up to "
            f"{FORMAT}. Upgrade queuety-async."
        )
    body = data[_BODY_AT:]
    if hashlib.sha256(body).digest() != data[_DIGEST_AT:_BODY_AT]:
        raise InvalidValue("the bundle is cut short or altered: its checksum does not match.")
    return body


def read_as(data: bytes, kind: type[Content]) -> Content:
    import zstandard

    body = checked_body(data)
    try:
        if not 0 <= zstandard.frame_content_size(body) <= limits.BUNDLE_BYTES:
            raise too_large()
        return msgspec.msgpack.decode(zstandard.decompress(body), type=kind)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise InvalidValue(f"the bundle is damaged: {error}.") from None


def read(data: bytes) -> Bundle:
    return read_as(data, Bundle)
