"""The large states that this process has read lately, as the fields that Redis holds them in."""

import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

MOST_BYTES = 64 * 2**20
_BYTES_A_SLOT = 64


def _bytes(field: str, value: str | None) -> int:
    return 0 if value is None else sys.getsizeof(field) + sys.getsizeof(value) + _BYTES_A_SLOT


class Known(NamedTuple):
    """An edition of a state (`editions.lua`). It never changes, so readers may share it."""

    edition: str = ""
    fields: dict[str, str] = {}  # noqa: RUF012
    size: int = 0

    def edited(self, edition: str, flat: Sequence[Any]) -> "Known":
        fields, size = dict(self.fields) if flat else self.fields, self.size
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            size -= _bytes(field, fields.pop(field, None) if value is False else fields.get(field))
            if value is not False:
                fields[field], size = value, size + _bytes(field, value)
        return Known(edition, fields, size)

    def parts(self) -> list[str]:
        """The state's JSON, as `documents.lua` would write it."""
        fields, parts = self.fields, ["{"]
        for key, value in fields.items():
            if key[0] == '"':
                segments: list[str] = []
                while (segment := fields.get(f"{len(segments) + 1}{key}")) is not None:
                    segments.append(segment)
                if segments:
                    between = "," if value[-1] == "]" else ""
                    start = value[:-1] + (between if len(value) > len(" []") else "")
                    value = "".join([start, between.join(segments), value[-1]])
                parts += f"{',' if len(parts) > 1 else ''}{key}:", value
        return [*parts, "}"]


NOTHING = Known()


class StateCache:
    """Redis judges whether an entry is still of use, so none is ever wrong."""

    def __init__(self) -> None:
        self.size = 0
        self._by_run = OrderedDict[str, Known]()

    def get(self, run_id: str) -> Known:
        return self._by_run.get(run_id, NOTHING)

    def forget(self, run_id: str) -> None:
        self.size -= self._by_run.pop(run_id, NOTHING).size

    def put(self, run_id: str, known: Known) -> None:
        self.forget(run_id)
        if known.edition and known.size <= MOST_BYTES:
            self._by_run[run_id] = known
            self.size += known.size
        while self.size > MOST_BYTES:
            self.forget(next(iter(self._by_run)))
