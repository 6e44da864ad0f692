"""The two special values in an action's updates, and the change set that updates become."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Final

import msgspec

from queuety_async.model import checks, codec, limits, values
from queuety_async.model.codec import Fields
from queuety_async.model.errors import InvalidValue, LimitExceeded

_WORTH_APPENDING = 1024


# Plain classes, so that the codec refuses one that is anywhere but at the top of an update.
class Append:
    def __init__(self, items: Sequence[Any]) -> None:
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
    """Values to set, items or text to append, and quoted keys to remove.

    `returned_whole` has the keys in `extend` whose whole value the handler returned.
    """

    assign: Fields = []
    extend: Fields = []
    remove: list[str] = []
    returned_whole: list[str] = []

    def as_payload(self) -> Fields:
        """Empty text stands for the state's value, so that it is not stored again."""
        fields = self.assign + self.extend
        for key in self.returned_whole:
            fields[2 * fields[::2].index(key) + 1] = ""
        return fields

    def as_updates(self) -> dict[str, Any]:
        """The reverse of `to_changes`."""
        updates = codec.from_fields(self.assign)
        if self.extend:
            for key, items in codec.from_fields(self.extend).items():
                updates[key] = Append(items)
        for key in self.remove:
            updates[codec.decode(key)] = REMOVE
        return updates

    def append_what_only_grew(self, read_state: Callable[[], str | None]) -> None:
        """Store only the new end of a list or text that begins with the one in the state."""
        long = [n for n in range(1, len(self.assign), 2) if len(self.assign[n]) > _WORTH_APPENDING]
        long = [n for n in long if self.assign[n][0] in '["' and self.assign[n - 1][1] != "_"]
        stored = codec.decode_members(read_state() or "{}") if long else {}
        for place in reversed(long):
            key, new = self.assign[place - 1 : place + 1]
            start = str(stored.get(codec.decode(key), b""), "utf-8")[:-1]
            if len(start) < _WORTH_APPENDING or not new.startswith(start):
                continue
            rest = new[len(start) :]
            # In a list, anything else continues its last item.
            if new[0] == '"' or rest[0] == "," or rest == "]":
                self.extend += key, new[0] + (rest if new[0] == '"' else rest.removeprefix(","))
                self.returned_whole.append(key)
                del self.assign[place - 1 : place + 1]

    def as_output(self) -> dict[str, Any]:
        """The public changes, as a timeline shows them."""
        output = codec.public(codec.from_fields(self.assign))
        if appended := codec.public(codec.from_fields(self.extend)):
            output["_appended"] = appended
        if removed := [codec.decode(key) for key in self.remove if not key.startswith('"_')]:
            output["_removed"] = removed
        return output


def refuse_private(keys: Iterable[Any], what: str, ours: Collection[str] = ()) -> None:
    for key in keys:
        if isinstance(key, str) and key[:1] == "_" and key not in ours:
            hint = checks.near_match(key, ours) or " Rename it, or put it inside another key."
            raise InvalidValue(
                f"{what} has the key {checks.shown(key)}, and top-level keys that start with _ "
                f"are the library's.{hint}"
            )


def checked_updates(output: Mapping[str, Any], what: str, ours: Collection[str]) -> dict[str, Any]:
    """What a handler's result changes, as plain values. `ours` are the private keys it may have."""
    plain: dict[str, Any] = {}
    special: dict[str, Any] = {}
    for key, value in output.items():
        if key in ours:
            continue
        if value is REMOVE or type(value) is Append:
            special[key], value = value, getattr(value, "items", None)
        plain[key] = value
    updates: dict[str, Any] = values.to_plain(plain, what)
    if len(updates) > limits.TOP_LEVEL_KEYS:
        raise LimitExceeded(f"{what} has more than {limits.TOP_LEVEL_KEYS:,} top-level keys.")
    for key in updates:
        if key[:1] == "_":
            refuse_private([key], what, ours)
    for key, value in special.items():
        updates[key] = value if value is REMOVE else Append(updates[key])
    return updates


def to_changes(updates: Mapping[str, Any], what: str | None = None) -> Changes:
    """With no `what` there is no limit: many results that each kept to it may together pass it."""
    changes, size = Changes(), 0
    for key, value in updates.items():
        if value is REMOVE:
            changes.remove.append(codec.quoted(key))
            continue
        fields = changes.assign
        if type(value) is Append:
            fields, value = changes.extend, value.items
        text = codec.text(value, what) if what else codec.unlimited_text(value)
        size += len(text)
        if what and size > limits.VALUE_BYTES:
            raise codec.too_large(what)
        fields += codec.quoted(key), text
    return changes
