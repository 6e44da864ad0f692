"""Apply updates to a run's state, as `data.lua` does in Redis."""

from collections.abc import Mapping, Sequence
from typing import Any

from queuety_async.model import codec
from queuety_async.model.errors import InvalidValue
from queuety_async.model.updates import REMOVE, Append


class Data:
    """It changes `members` in place. Their values may be shared, so a list is copied to grow it.

    `copied` counts the keys and list items that have been copied.
    """

    def __init__(self, members: dict[str, Any], copied: int = 0) -> None:
        self.members = members
        self.copied = copied
        self._public: dict[str, Any] | None = None
        self._own_lists: set[str] = set()

    def public(self) -> dict[str, Any]:
        """Later updates leave this as it is."""
        if self._public is None:
            self._public = codec.public(self.members)
            self._own_lists.clear()
            self.copied += len(self._public)
        return self._public

    def update(self, updates: Mapping[str, Any]) -> None:
        if updates:
            self._public = None
        for key, value in updates.items():
            if type(value) is Append:
                self._extend(key, value.items)
                continue
            self._own_lists.discard(key)
            if value is REMOVE:
                self.members.pop(key, None)
            else:
                self.members[key] = value

    def _extend(self, key: str, items: Sequence[Any]) -> None:
        if key not in self._own_lists and not isinstance(items, str):
            shared = self.members.get(key) or []
            if not isinstance(shared, list):
                raise InvalidValue(f"append() was given for {key!r}, which is not a list.")
            self.members[key] = list(shared)
            self._own_lists.add(key)
            self.copied += len(shared)
        self.members[key] += items


def updated(state: Mapping[str, Any], updates: Mapping[str, Any]) -> dict[str, Any]:
    data = Data(dict(state))
    data.update(updates)
    return data.members
