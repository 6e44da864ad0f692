"""Read what people type and pipe in: JSON, durations and sizes."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from queuety_async.model.codec import exact_float

_SPACE = re.compile(r"[ \t\r\n]*")
_STDIN_IS_READ = "stdin_is_read"


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid Unicode. Save it as UTF-8") from None


def is_source(word: str) -> bool:
    return word == "-" or word.startswith("@")


def read_source(source: str) -> str:
    if source == "-":
        meta = click.get_current_context().meta
        if meta.get(_STDIN_IS_READ):
            raise ValueError("another argument has read stdin; give one of them as @file")
        meta[_STDIN_IS_READ] = True
        return _decoded(sys.stdin.buffer.read())
    if source.startswith("@"):
        return _decoded(Path(source[1:]).expanduser().read_bytes())
    return _decoded(os.fsencode(source))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError(f"the key {Counter(k for k, _ in pairs).most_common(1)[0][0]!r} repeats")
    return members


def _values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=exact_float)
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield value


class Json(click.ParamType):  # type: ignore[type-arg]  # Not generic before click 8.4.
    """An object: as text, from `@file`, or from stdin for `-`. With `many`, a list of them."""

    name = "json"

    def __init__(self, many: bool = False) -> None:
        self._many = many

    def _parse(self, source: str) -> Any:
        values = list(_values(read_source(source)))
        if not values:
            raise ValueError("it is empty")
        if self._many and len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        elif len(values) > 1 and not self._many:
            raise ValueError(f"it holds {len(values)} JSON values, and one is needed")
        for number, value in enumerate(values, 1):
            if not isinstance(value, dict):
                which = f"item {number}" if self._many else "it"
                raise ValueError(f'{which} must be a JSON object, such as {{"key": "value"}}')
        return values if self._many else values[0]

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except OSError as error:
            self.fail(f"cannot read {value[1:]!r}: {error.strerror}.", param, ctx)
        except RecursionError:
            self.fail("it is nested too deeply.", param, ctx)
        except json.JSONDecodeError as error:
            near = error.doc[error.pos : error.pos + 20]
            advice = f" For that file, write @{value}." if os.path.isfile(value) else ""  # noqa: PTH113
            self.fail(f"it is not JSON: {error}, at {near!r}.{advice}", param, ctx)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


class Quantity(click.ParamType):  # type: ignore[type-arg]  # Not generic before click 8.4.
    """A number with a unit. `units` gives what each is worth; "" is for a bare number."""

    def __init__(
        self, name: str, units: Mapping[str, float], examples: str, fold: Callable[[str], str]
    ) -> None:
        self._fold = fold
        self.name = name
        self._units = units
        self._examples = examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip()
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", self._fold(text))
        if not found or found[2] not in self._units:
            self.fail(f"{value!r} is not a {self.name}, such as {self._examples}.", param, ctx)
        return float(found[1]) * self._units[found[2]]


class Moment(click.ParamType):  # type: ignore[type-arg]  # Not generic before click 8.4.
    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if value.endswith(tuple("smhd")):
                return datetime.now(UTC) - timedelta(seconds=DURATION.convert(value, param, ctx))
            moment = datetime.fromisoformat(value)
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not a time, such as 2030-01-31T09:00Z or 2d.", param, ctx)
        if moment.utcoffset() is None:
            self.fail(f"{value!r} has no time zone: add Z, or one such as +02:00.", param, ctx)
        return moment


DURATION = Quantity(
    "duration",
    {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400},
    "90 (seconds), 15m, 2h or 7d",
    str,  # To some, 1M is a month.
)
SIZE = Quantity(
    "size",
    {"": 1}
    | {
        prefix + ending: 1024**power
        for power, prefix in enumerate("kmg", 1)
        for ending in ("", "b", "i", "ib")
    },
    "512M or 2G",
    str.lower,
)
