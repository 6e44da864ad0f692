"""The two special values in an action's updates, and the change set that updates become."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Final

import msgspec

from queuety_async.model import codec
from queuety_async.model.codec import Fields


class Append(msgspec.Struct, frozen=True):
    items: tuple[Any, ...]


class Removal(Enum):
    REMOVE = "REMOVE"


REMOVE: Final = Removal.REMOVE
"""As a value in an action's updates: delete the key."""


def append(*items: Any) -> Append:
    """As a value in an action's updates: add to the list, and store only what is added."""
    return Append(items)


class Changes(msgspec.Struct, array_like=True):
    """Values to set, lists of items to append, and quoted keys to remove."""

    assign: Fields = []
    extend: Fields = []
    remove: list[str] = []


def to_changes(updates: Mapping[str, Any], what: str) -> Changes:
    assign, extend, remove = {}, {}, []
    for key, value in updates.items():
        if value is REMOVE:
            remove.append(key)
        elif type(value) is Append:
            extend[key] = value.items
        else:
            assign[key] = value
    codec.check(assign, what)
    if not extend and not remove:
        return Changes(codec.to_fields(assign, what))
    codec.check(extend | dict.fromkeys(remove), what)
    return Changes(
        codec.to_fields(assign, what),
        codec.to_fields(extend, what),
        [codec.quoted(key) for key in remove],
    )
