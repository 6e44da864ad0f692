"""The templates' filters: how values, times and amounts read on a page."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from markupsafe import Markup, escape

from queuety_async import QueueStats, RunRow, WorkerInfo

LONGEST = 20_000
_TOKENS = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r"|(?P<number>-?[0-9][0-9.eE+-]*)|(?P<word>true|false|null)|[^\"0-9tfn-]+|.",
    re.DOTALL,
)
_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))
_STATUSES = {
    "waiting_event": "Waiting",
    "waiting_for_signal": "Awaiting signal",
    "waiting_for_workflows": "Awaiting runs",
    "buried": "Dead letter",
}
# The first word that a status or a type of event contains gives its colour.
_TONES = {
    "bad": ("failed", "buried", "error", "critical", "exception"),
    "warn": ("rejected", "interrupted", "paused", "warning", "timer", "compensat", "cancelling"),
    "good": ("completed",),
    "busy": ("running", "processing", "transitioned", "received"),
    "wait": ("waiting", "pending"),
}


def json(value: Any, longest: int | None) -> Markup:
    """Indented, and coloured as far as is quick. Each piece is escaped before it is wrapped."""
    text = msgspec.json.format(msgspec.json.encode(value).decode())
    end = longest or LONGEST
    pieces = (
        f'<span class="{m.lastgroup}">{escape(m[0])}</span>' if m.lastgroup else escape(m[0])
        for m in _TOKENS.finditer(text[:end])
    )
    return Markup("".join(pieces)) + (escape(text[end:]) if longest is None else _rest(text, end))


def clipped(text: str, longest: int | None) -> Markup:
    return escape(text[:longest]) + _rest(text, longest or len(text))


def _rest(text: str, longest: int) -> Markup:
    note = Markup(
        '<button type="button" class="rest" data-whole>Show {:,} more characters</button>'
    )
    return note.format(len(text) - longest) if len(text) > longest else Markup()


def text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def brief(value: Any, longest: int = 120) -> str:
    whole = text(value)
    return whole if len(whole) <= longest else whole[: longest - 1] + "…"


def span(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.2f} ms" if 0 < seconds < 0.01 else f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.2g} s"
    size, unit = next(each for each in _UNITS if seconds >= each[0])
    return f"{seconds / size:.0f} {unit}"


def ago(moment: datetime) -> Markup:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    distance = span(round(abs(seconds)))
    text = (
        "just now" if abs(seconds) < 2 else f"{distance} ago" if seconds > 0 else f"in {distance}"
    )
    return _time(moment, text)


def since(moment: datetime) -> Markup:
    seconds = max(0, (datetime.now(UTC) - moment).total_seconds())
    return _time(moment, span(round(seconds)) if seconds >= 1 else "0 s")


def _time(moment: datetime, text: str) -> Markup:
    tag = Markup('<time datetime="{}" title="{}">{}</time>')
    return tag.format(moment.isoformat(), exact(moment), text)


def exact(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}.{moment.microsecond // 1000:03} UTC"


def number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def capital(text: str) -> str:
    """Unlike `capitalize`, this leaves the names in it as they are."""
    return text[:1].upper() + text[1:]


def words(name: str) -> str:
    return str(name).replace("_", " ").capitalize()


def status(name: str) -> str:
    return _STATUSES.get(name) or words(name)


def filter_name(field: str) -> str:
    """For a field of the address of a list of runs."""
    key = field.removeprefix("where.")
    return key if key != field else "Key starts with" if field == "key_prefix" else words(field)


def place(run: RunRow) -> str:
    return ", ".join(run.active_states) if run.kind == "machine" else run.current_state or ""


def tasks(queue: QueueStats, place: str) -> int:
    """Work that waits for a missing handler is queued too."""
    if place == "queued":
        return queue.pending + sum(queue.unhandled.values())
    return int(getattr(queue, place))


def serving(workers: list[WorkerInfo], queue: str) -> bool:
    return any(worker.serves(queue) for worker in workers)


def tone(name: Any) -> str:
    found = (tone for tone, parts in _TONES.items() if any(part in str(name) for part in parts))
    return next(found, "plain")


FILTERS = {
    f.__name__: f
    for group in (
        (text, brief, number, counted, capital, words, status, tone, filter_name),
        (span, ago, since, exact, place, tasks, serving),
    )
    for f in group
}
