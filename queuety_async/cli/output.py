"""Print results: tables for people, JSON for scripts.

Everything that a command prints passes through here, so that stored text can never move the
cursor, retitle the window or pose as another row.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from enum import Enum
from typing import Any

import click
import msgspec

JSON_OPTION = "as_json"

_WIDEST_CELL = 100
_BEYOND_ASCII = re.compile(r"[^ -~]")
_BEYOND_JSON_ESCAPES = re.compile(r"[^\x00-~]")


def wants_json() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(JSON_OPTION))


def _escaping(pattern: re.Pattern[str], escape: Callable[[str], str], text: str) -> str:
    if text.isprintable():
        return text
    return pattern.sub(lambda at: at[0] if at[0].isprintable() else escape(at[0])[1:-1], text)


def inert(text: str) -> str:
    """One line, with control and invisible characters written as escapes."""
    return _escaping(_BEYOND_ASCII, ascii, text)


def inert_lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


def _compact(value: Any) -> str:
    return _escaping(_BEYOND_JSON_ESCAPES, json.dumps, msgspec.json.encode(value).decode())


def to_json(value: Any) -> bytes:
    """One line of UTF-8, whatever the locale."""
    return _compact(value).encode()


def as_text(value: Any) -> str:
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, str):
        return inert(value)
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds").replace("+00:00", "Z")
    return _compact(value)


def _write(text: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def note(message: str) -> None:
    """A remark for the person, on stderr."""
    _write(inert(message), err=True)


def show(value: Any, text: Callable[[], str] | str) -> None:
    """Print `value` as JSON, or else `text`: one line, or a function that lays out safe text."""
    if wants_json():
        click.echo(to_json(value))
    elif shown := (inert(text) if isinstance(text, str) else text()):
        _write(shown)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return int(wcswidth(text))


def _cell(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    )


# An attribute's name, or a heading with an attribute's name or a function of the item.
Column = str | tuple[str, str | Callable[[Any], Any]]
Columns = Sequence[Column]


def _table(items: Iterable[Any], columns: Columns) -> str:
    headed = dict((each, each) if isinstance(each, str) else each for each in columns)
    rows = [
        [_cell(getattr(item, at) if isinstance(at, str) else at(item)) for at in headed.values()]
        for item in items
    ]
    return aligned([[heading.upper() for heading in headed], *rows])


def show_table(items: Sequence[Any], columns: Columns, value: Any = None) -> None:
    show(list(items) if value is None else value, lambda: _table(items, columns))


def show_record(record: msgspec.Struct, **in_text: Any) -> None:
    """A line for each field that has a value, in full. A traceback follows them.

    `in_text` replaces the values of fields, except in JSON.
    """

    def lay_out() -> str:
        fields = msgspec.structs.asdict(record) | in_text
        error = fields.pop("error", None) or {}
        rows = [(name, as_text(value)) for name, value in fields.items() if value is not None]
        widest = max(len(name) for name, _ in rows)
        lines = [f"{name:<{widest}}  {text}" for name, text in rows]
        if trace := error.get("trace"):
            lines += ["", inert_lines(trace.rstrip())]
        return "\n".join(lines)

    show(record, lay_out)
