"""Check the plain arguments of public calls: names, keys, counts, durations and choices."""

import difflib
import inspect
import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from enum import Enum
from typing import TypeAlias, TypeVar

from queuety_async.model import limits
from queuety_async.model.errors import DefinitionError, InvalidValue, LimitExceeded, QueuetyError

Duration: TypeAlias = float | timedelta
Error: TypeAlias = type[QueuetyError]
Choice = TypeVar("Choice", bound=Enum)
Word = TypeVar("Word", bound=str)

# The store separates names with control characters, and UTF-8 cannot hold a lone surrogate.
_NOT_IN_NAMES = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_LONGEST_MS = limits.DURATION_DAYS * 86_400_000


def shown(value: object) -> str:
    """A short picture of a wrong value, for an error message."""
    if inspect.isawaitable(value):
        return "an awaitable (is an `await` missing?)"
    if isinstance(value, str | int | float | timedelta | None):
        return repr(value[:80] if isinstance(value, str) else value)
    return f"a value of type {type(value).__name__}"


def near_match(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests what `word` was meant to be, or an empty string."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def options(given: Iterable[str], declared: type, owner: str) -> None:
    """`declared` is the `TypedDict` of the options that `owner` has."""
    for option in given:
        if option not in declared.__annotations__:
            hint = near_match(option, declared.__annotations__)
            raise DefinitionError(f"{owner} has no option {option!r}.{hint}")


def name(
    value: object, what: str, error: Error = InvalidValue, longest: int = limits.NAME_LENGTH
) -> str:
    if not isinstance(value, str) or not value:
        raise error(f"{what} must be a non-empty string, not {shown(value)}.")
    if len(value) > longest:
        too_long = LimitExceeded if error is InvalidValue else error
        raise too_long(f"{what} has {len(value):,} characters; the limit is {longest:,}.")
    if _NOT_IN_NAMES.search(value):
        raise error(f"{what} {shown(value)} holds a control character or invalid Unicode.")
    return value if type(value) is str else str.__str__(value)


def key(value: object, what: str, error: Error = InvalidValue) -> str:
    """A caller's own identifier, such as an idempotency key or an event id."""
    return name(value, what, error, limits.KEY_LENGTH)


def count(
    value: object, what: str, error: Error = InvalidValue, least: int = 1, most: int = 2**52
) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        bounds = f"of at least {least}" if most == 2**52 else f"from {least} to {most:,}"
        raise error(f"{what} must be a whole number {bounds}, not {shown(value)}.")
    return value


def milliseconds(value: object, what: str, error: Error = InvalidValue, least: int = 0) -> int:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise error(f"{what} must be seconds or a timedelta, not {shown(value)}.")
    if not least <= seconds * 1000 <= _LONGEST_MS:
        raise error(f"{what} must be from {least / 1000:g} s to 100 years, not {shown(value)}.")
    return round(seconds * 1000)


def choice(value: object, choices: type[Choice], what: str, error: Error = InvalidValue) -> Choice:
    """The member of an enum that is given by itself, its value or its name."""
    if isinstance(value, str) and value.upper() in choices.__members__:
        return choices[value.upper()]
    try:
        return choices(value)
    except ValueError:
        known = listed(member.name.lower() for member in choices)
        raise error(f"{what} must be one of {known}, not {shown(value)}.") from None


def one_of(value: object, known: Collection[Word], what: str) -> Word:
    """The known word that is given, in any case."""
    for word in known:
        if isinstance(value, str) and word == value.lower():
            return word
    raise InvalidValue(f"{what} must be one of {listed(known)}, not {shown(value)}.")


def zoned(value: object, what: str) -> datetime:
    if not isinstance(value, datetime):
        raise InvalidValue(f"{what} must be a datetime with a time zone, not {shown(value)}.")
    if value.utcoffset() is None:
        raise InvalidValue(f"{what} is {value.isoformat()}, which has no time zone. Give it one.")
    return value
