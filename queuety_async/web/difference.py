"""What changed between two states, by path."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec


class Change(NamedTuple):
    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any = None
    after: Any = None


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
