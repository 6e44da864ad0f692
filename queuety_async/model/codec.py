"""Read and write the JSON text that Redis holds. `values` checks what users give."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from queuety_async.model import limits
from queuety_async.model.checks import shown
from queuety_async.model.errors import InvalidValue, LimitExceeded

# An object as [quoted key, JSON value, ...]: Lua merges these without parsing them.
Fields: TypeAlias = list[str]

_PLAIN_BASES: dict[type, Any] = {str: str.__str__, int: int, float: float, Mapping: dict}


def as_plain_base(value: Any) -> Any:
    for plain, convert in _PLAIN_BASES.items():
        if isinstance(value, plain):
            return convert(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


_write = msgspec.json.Encoder(enc_hook=as_plain_base).encode
decode: Callable[[str | bytes | msgspec.Raw], Any] = msgspec.json.Decoder().decode
# An object's members, with each value left as its JSON.
decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def exact_float(digits: str) -> float:
    """For JSON from outside, whose number may be meant for a `Decimal` that a float would round."""
    number = float(digits)
    if repr(number) != digits and Decimal(repr(number)) != Decimal(digits):
        raise InvalidValue(
            f"the number {digits[:80]} would be rounded to {number!r}. Write that, or put the "
            "number in quotes if it is a decimal"
        )
    return number


def too_large_to_commit() -> LimitExceeded:
    return LimitExceeded(
        f"one commit, with its updates and effects, can have at most {limits.COMMIT_BYTES >> 20} "
        "MiB. Spread the work over more attempts, or pass references to large data."
    )


def too_large(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is larger than the limit of {limits.VALUE_BYTES // 2**20} MiB as JSON. "
        "Keep large data in a file or object store and pass its address."
    )


def text(value: object, what: str = "the value") -> str:
    """Encode a value that `values` has checked, or that the library made itself."""
    try:
        encoded = _write(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValue(f"{what} cannot be stored as JSON: {error}.") from None
    if len(encoded) > limits.VALUE_BYTES:
        raise too_large(what)
    return encoded.decode()


def unlimited_text(value: object) -> str:
    """Encode what was read from the store, which may have grown past the limit of one value."""
    return _write(value).decode()


def same_json(a: Any, b: Any) -> bool:
    """Python holds True equal to 1; JSON does not."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_json, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


@lru_cache(maxsize=1024)
def quoted(key: str) -> str:
    if len(key) > limits.KEY_LENGTH:
        raise LimitExceeded(f"the key {shown(key)} is longer than {limits.KEY_LENGTH:,}.")
    return text(key, "a key")


def to_fields(members: Mapping[str, Any], what: str) -> Fields:
    """Encode each member of an object that `values` has checked."""
    if len(members) > limits.TOP_LEVEL_KEYS:
        raise LimitExceeded(f"{what} has more than {limits.TOP_LEVEL_KEYS:,} top-level keys.")
    fields: Fields = []
    size = 0
    for key, value in members.items():
        encoded = text(value, what)
        size += len(encoded)
        if size > limits.VALUE_BYTES:
            raise too_large(what)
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
