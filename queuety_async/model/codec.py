"""Turn user data into JSON that comes back equal, or refuse it.

A value is inspected before it is encoded, so one that is huge, cyclic or deeply nested is
refused before it costs memory. Redis only ever sees the resulting text.
"""

import dataclasses
import datetime
import decimal
import enum
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from queuety_async.model import limits
from queuety_async.model.checks import shown
from queuety_async.model.errors import InvalidValue, LimitExceeded

# An object as [quoted key, JSON value, ...]: Lua merges these without parsing them.
Fields: TypeAlias = list[str]

_WRITTEN_AS_TEXT = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    uuid.UUID,
    msgspec.UnsetType,
)

_TOO_LOW, _TOO_HIGH = -(10**limits.DIGITS), 10**limits.DIGITS
_PLAIN_BASES: dict[type, Any] = {str: str.__str__, int: int, float: float, Mapping: dict}


def _is_model(value: object) -> bool:
    """Whether this is a Pydantic model or model class, without importing Pydantic."""
    return hasattr(value, "model_dump") and hasattr(value, "model_validate")


def _write_other(value: Any) -> Any:
    if _is_model(value):
        return value.model_dump(mode="json", by_alias=True)
    for plain, convert in _PLAIN_BASES.items():
        if isinstance(value, plain):
            return convert(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


def _read_other(annotation: Any, value: Any) -> Any:
    if annotation is object:
        return value
    if _is_model(annotation):
        return annotation.model_validate(value)
    raise TypeError(f"JSON cannot be converted to {annotation!r}")


_write = msgspec.json.Encoder(enc_hook=_write_other).encode
decode: Callable[[str | bytes | msgspec.Raw], Any] = msgspec.json.Decoder().decode


def decoder(annotation: Any) -> Callable[[str | bytes | msgspec.Raw], Any]:
    """A function that reads JSON as the annotated type, or raises `msgspec.ValidationError`."""
    return msgspec.json.Decoder(annotation, dec_hook=_read_other).decode


def convert(value: Any, annotation: Any) -> Any:
    return msgspec.convert(value, annotation, dec_hook=_read_other, str_keys=True)


def attributes(value: Any) -> dict[str, Any] | None:
    """The fields of a struct, dataclass or Pydantic model, under the names they have in JSON."""
    if isinstance(value, msgspec.Struct):
        names = value.__struct_encode_fields__
        return dict(zip(names, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump(by_alias=True) if _is_model(value) else None


class _Unfit(Exception):
    """Carries the part of a value that JSON cannot hold, and why."""


def _inspect(value: object, what: str, typed: bool = False, depth: int = 0, size: int = 0) -> int:
    """Walk a value level by level and return a lower bound of its encoded size.

    Bytes, sets and keys that are not text only come back through an annotation, so they pass
    only where `typed` says that there is one.
    """
    level: list[Any] = [value]
    while level:
        if depth > limits.NESTING:
            raise LimitExceeded(
                f"{what} is nested more than {limits.NESTING} deep, or contains itself."
            )
        depth += 1
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                size += len(item)
            elif kind is int:
                if not _TOO_LOW < item < _TOO_HIGH:
                    raise LimitExceeded(f"{what} has an integer of over {limits.DIGITS:,} digits.")
                size += item.bit_length() >> 2
            elif kind is bool or item is None:
                continue
            elif kind is dict or (kind not in (list, float) and isinstance(item, Mapping)):
                for key in item:
                    if isinstance(key, str):
                        size += len(key) + 4
                    elif not typed:
                        raise _Unfit(item, f"the key {shown(key)} is not a string")
                below += item.values()
            elif isinstance(item, float):
                if not math.isfinite(item):
                    raise _Unfit(item, f"{item} is not a JSON number")
            elif isinstance(item, list | tuple) or (typed and isinstance(item, set | frozenset)):
                size += 2 * len(item)
                if size <= limits.VALUE_BYTES:
                    below += item
            elif isinstance(item, str) or (typed and isinstance(item, bytes | bytearray)):
                size += len(item)
            elif isinstance(item, enum.Enum):
                below.append(item.value)
            elif (fields := attributes(item)) is not None:
                size = _inspect(fields, what, True, depth - 1, size)
            elif not (typed and kind.__module__ in _TEXT_MODULES) and not isinstance(
                item, (int, *_WRITTEN_AS_TEXT)
            ):
                raise _Unfit(item, f"JSON cannot hold {shown(item)}")
            if size > limits.VALUE_BYTES:
                raise _too_large(what)
        level = below
    return size


# Pydantic writes the field types of these modules as text.
_TEXT_MODULES = ("pydantic.networks", "pathlib", "pathlib._local", "ipaddress")


def _too_large(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is larger than the limit of {limits.VALUE_BYTES // 2**20} MiB as JSON. "
        "Keep large data in a file or object store and pass its address."
    )


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    fields = value if isinstance(value, Mapping) else attributes(value)
    if fields is not None:
        yield from ((f".{key}", item) for key, item in fields.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))


def _path_to(part: object, value: object) -> str:
    pending, seen = [("$", value)], set()
    for path, item in pending:
        if item is part:
            return path
        if id(item) not in seen:
            seen.add(id(item))
            pending += ((path + step, child) for step, child in _children(item))
    return "$"


def check(value: object, what: str, typed: bool = False) -> None:
    try:
        _inspect(value, what, typed)
    except _Unfit as unfit:
        part, reason = unfit.args
        raise InvalidValue(
            f"{what} cannot be stored: {reason}, at `{_path_to(part, value)}`. Use JSON values, "
            "datetimes, UUIDs, decimals, structs, dataclasses or Pydantic models."
        ) from None


def text(value: object, what: str = "the value") -> str:
    """Encode a value that has passed `check`, or that the library made itself."""
    try:
        encoded = _write(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValue(f"{what} cannot be stored as JSON: {error}.") from None
    if len(encoded) > limits.VALUE_BYTES:
        raise _too_large(what)
    return encoded.decode()


def unlimited_text(value: object) -> str:
    """Encode what was read from the store, which may have grown past the limit of one value."""
    return _write(value).decode()


def encode(value: object, what: str) -> str:
    check(value, what)
    return text(value, what)


def encode_as(value: object, read: Callable[[str], Any], what: str) -> str:
    """Encode a value that `read` will convert to its annotated type, and validate it so."""
    try:
        check(value, what)
        encoded = text(value, what)
        read(encoded)
    except msgspec.ValidationError as error:
        raise InvalidValue(f"{what} did not validate: {error}.") from None
    except LimitExceeded:
        raise
    except InvalidValue:
        # Bytes, sets and number keys are fine if the annotation brings them back.
        check(value, what, typed=True)
        encoded = text(value, what)
        try:
            restored = _has_all(read(encoded), value)
        except msgspec.ValidationError:
            restored = False
        if not restored:
            raise
    return encoded


def _has_all(restored: Any, value: Any) -> bool:
    """A job's arguments come back as a struct, which also has the defaults."""
    if type(value) is dict and isinstance(restored, msgspec.Struct):
        return all(getattr(restored, name) == item for name, item in value.items())
    return bool(restored == value)


def as_object(value: object, what: str) -> Mapping[str, Any]:
    """Check a state or payload, and give its top level as a mapping."""
    if value is None:
        return {}
    check(value, what)
    if type(value) is dict or isinstance(value, Mapping):
        return value
    members = decode(text(value, what))
    if not isinstance(members, dict):
        raise InvalidValue(f"{what} must be a dict, struct or dataclass, not {shown(value)}.")
    return members


@lru_cache(maxsize=1024)
def quoted(key: str) -> str:
    if len(key) > limits.KEY_LENGTH:
        raise LimitExceeded(f"the key {shown(key)} is longer than {limits.KEY_LENGTH:,}.")
    return text(key, "a key")


def to_fields(members: Mapping[str, Any], what: str) -> Fields:
    """Encode each member of an object that has passed `check`."""
    if len(members) > limits.TOP_LEVEL_KEYS:
        raise LimitExceeded(f"{what} has more than {limits.TOP_LEVEL_KEYS:,} top-level keys.")
    fields: Fields = []
    size = 0
    for key, value in members.items():
        encoded = text(value, what)
        size += len(encoded)
        if size > limits.VALUE_BYTES:
            raise _too_large(what)
        fields += quoted(key), encoded
    return fields


def join_fields(fields: Iterable[str]) -> str:
    parts = iter(fields)
    return "{" + ",".join([f"{key}:{next(parts)}" for key in parts]) + "}"


def from_fields(fields: Iterable[str]) -> dict[str, Any]:
    members: dict[str, Any] = decode(join_fields(fields))
    return members


def public(members: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the private keys: those that start with an underscore."""
    return {key: value for key, value in members.items() if not key.startswith("_")}


def public_state(stored: str) -> dict[str, Any]:
    state: dict[str, Any] = decode(stored)
    return public(state) if '"_' in stored else state


def printable(message: str, longest: int) -> str:
    """Make text that the library did not choose, such as an error message, safe to store."""
    if len(message) > longest:
        message = f"{message[: longest // 2]} [...] {message[-longest // 2 :]}"
    return message.encode(errors="backslashreplace").decode()
