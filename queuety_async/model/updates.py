"""The two special values in an action's updates, and the change set that updates become."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec

from queuety_async.model import codec
from queuety_async.model.codec import Fields


# Plain classes, so that the codec refuses one that is anywhere but at the top of an update.
class Append:
    def __init__(self, items: tuple[Any, ...]) -> None:
        self.items = items


class Removal:
    def __repr__(self) -> str:
        return "REMOVE"


REMOVE: Final = Removal()
"""As a value in an action's updates: delete the key."""


def append(*items: Any) -> Append:
    """As a value in an action's updates: add to the list, and store only what is added."""
    return Append(items)


class Changes(msgspec.Struct, array_like=True):
    """Values to set, lists of items to append, and quoted keys to remove."""

    assign: Fields = []
    extend: Fields = []
    remove: list[str] = []

    def as_output(self) -> dict[str, Any]:
        """The public changes, as a timeline shows them."""
        output = codec.public(codec.from_fields(self.assign))
        if appended := codec.public(codec.from_fields(self.extend)):
            output["_appended"] = appended
        if removed := [codec.decode(key) for key in self.remove if not key.startswith('"_')]:
            output["_removed"] = removed
        return output


def public_updates(output: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that are not text stay, for `to_changes` to refuse."""
    return {k: v for k, v in output.items() if not (isinstance(k, str) and k[:1] == "_")}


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
