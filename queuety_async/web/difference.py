"""What changed between two states, by path."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec


class Change(NamedTuple):
    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any = None
    after: Any = None


class Excerpt(NamedTuple):
    """Part of a text: what changed, and what stands on each side of that."""

    lead: str
    changed: str
    trail: str


def _shared_start(one: str, other: str) -> int:
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])


def excerpts(before: str, after: str, context: int | None) -> tuple[Excerpt, Excerpt]:
    """Two long texts may differ only far from their starts."""
    start = _shared_start(before, after)
    end = _shared_start(before[start:][::-1], after[start:][::-1])
    lead, trail = before[:start], before[len(before) - end :]
    if context and start > context:
        lead = "…" + lead[-context:]
    if context and end > context:
        trail = trail[:context] + "…"
    old, new = (Excerpt(lead, text[start : len(text) - end], trail) for text in (before, after))
    return old, new


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    # Compared as JSON, because Python takes 1 and True for equal.
    if before is after or msgspec.json.encode(before) == msgspec.json.encode(after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        old, new = (
            {f"{path}.{k}" if path else k: v for k, v in d.items()} for d in (before, after)
        )
    elif isinstance(before, list) and isinstance(after, list):
        old, new = ({f"{path}[{i}]": v for i, v in enumerate(items)} for items in (before, after))
    else:
        yield Change("changed", path, before, after)
        return
    for place in old | new:
        if place not in new:
            yield Change("removed", place, before=old[place])
        elif place not in old:
            yield Change("added", place, after=new[place])
        else:
            yield from changes(old[place], new[place], place)
