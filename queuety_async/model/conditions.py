"""`when`: guards on top-level scalars, which Lua evaluates inside the transition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from queuety_async.model import checks, codec, values
from queuety_async.model.errors import DefinitionError, InvalidValue


@dataclass(frozen=True, slots=True)
class Condition:
    """A comparison, or several joined by `&`, `|` and `~`."""

    tree: tuple[Any, ...]
    label: str
    reads_payload: bool

    def __and__(self, other: Condition) -> Condition:
        return self._join("and", other)

    def __or__(self, other: Condition) -> Condition:
        return self._join("or", other)

    def __invert__(self) -> Condition:
        return Condition(("not", self.tree), f"not ({self.label})", self.reads_payload)

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            f"the condition `{self.label}` has no truth value in Python. Join conditions with "
            "&, | and ~ (each in parentheses), not with `and`, `or`, `not` or a chained comparison."
        )

    def _join(self, word: str, other: object) -> Condition:
        if not isinstance(other, Condition):
            raise DefinitionError(
                f"`{self.label}` can only be joined to another comparison, "
                f"not {checks.shown(other)}. Put each comparison in parentheses."
            )
        tree, label = (word, self.tree, other.tree), f"({self.label}) {word} ({other.label})"
        return Condition(tree, label, self.reads_payload or other.reads_payload)


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """A key of the payload or state. A missing key counts as null."""

    source: str
    key: str

    def __eq__(self, value: object) -> Condition:  # type: ignore[override]
        return self._compare("==", value)

    def __ne__(self, value: object) -> Condition:  # type: ignore[override]
        return self._compare("!=", value)

    def __lt__(self, value: float) -> Condition:
        return self._compare("<", value)

    def __le__(self, value: float) -> Condition:
        return self._compare("<=", value)

    def __gt__(self, value: float) -> Condition:
        return self._compare(">", value)

    def __ge__(self, value: float) -> Condition:
        return self._compare(">=", value)

    def _misjoined(self, _: object) -> NoReturn:
        raise DefinitionError(
            f"put each comparison in parentheses, as in (when.{self.source}({self.key!r}) == 1) "
            "& (...): Python binds & and | before == and <."
        )

    __and__ = __rand__ = __or__ = __ror__ = _misjoined

    def _compare(self, operator: str, value: object) -> Condition:
        subject = f"when.{self.source}({self.key!r})"
        try:
            literal = values.encode(value, f"the value compared with {subject}")
        except InvalidValue as error:
            raise DefinitionError(str(error)) from None
        ordered = operator not in ("==", "!=")
        if literal[0] in "[{" or (ordered and literal[0] not in "-0123456789"):
            wanted = "a number" if ordered else "a string, number, bool or None"
            raise DefinitionError(
                f"{subject} {operator} needs {wanted}, not {checks.shown(value)}. "
                "Use a Python guard for anything else."
            )
        tree = (operator, self.source, codec.quoted(self.key), literal)
        return Condition(
            tree, f"{self.source}.{self.key} {operator} {literal}", self.source == "payload"
        )


class When:
    def payload(self, key: str) -> Operand:
        """A key of the event's payload."""
        return Operand("payload", checks.key(key, "a condition's key", DefinitionError))

    def state(self, key: str) -> Operand:
        """A key of the state as it was before the event."""
        return Operand("state", checks.key(key, "a condition's key", DefinitionError))

    def in_state(self, name: str) -> Condition:
        """Whether that state is active."""
        checks.name(name, "the state of in_state()", DefinitionError)
        return Condition(("in", name), f"in {name}", False)


def states_named(tree: tuple[Any, ...]) -> list[str]:
    if tree[0] == "in":
        return [tree[1]]
    return [name for part in tree if isinstance(part, tuple) for name in states_named(part)]


when = When()
"""Makes conditions, which are guards that run in Redis: `when.payload("approved") == True`."""
