"""The options that say when a job may start, and which other jobs bind it."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.policy import HandlerOptions, Options, checked_template

_IDEMPOTENT_FOR_MS = 86_400_000
_TIMES = ("delay", "at", "debounce")
_CONTRADICTIONS = (
    ("ordered_by", ("delay", "at", "debounce"), "a job that waits would hold up its key"),
    ("idempotency_key", ("unique", "debounce"), "each says which jobs are the same"),
)


class JobOptions(HandlerOptions, total=False):
    """What `@app.job` may set."""

    ordered_by: str
    expires: Duration


class CallOptions(Options, total=False):
    """What `with_options` may set."""

    delay: Duration | None
    at: datetime | None
    debounce: Duration | None
    unique: bool | str | None
    idempotency_key: str | None
    idempotent_for: Duration | None
    ordered_by: str | None
    expires: Duration | datetime | None


class EnqueueOptions(msgspec.Struct, frozen=True):
    """Checked, with times in milliseconds. `expires` is a duration, and `expires_at` a moment."""

    delay: int | None = None
    at: int | None = None
    debounce: int | None = None
    unique: bool | str = False
    idempotency_key: str | None = None
    idempotent_for: int | None = None
    ordered_by: str | None = None
    expires: int | None = None
    expires_at: int | None = None

    @property
    def given(self) -> list[str]:
        fields = msgspec.structs.asdict(self).items()
        return [n.removesuffix("_at") for n, it in fields if it is not None and it is not False]

    @property
    def keep_ms(self) -> int | None:
        return (self.idempotent_for or _IDEMPOTENT_FOR_MS) if self.idempotency_key else None

    def changed(self, options: Mapping[str, Any], owner: str) -> "EnqueueOptions":
        """A time replaces any earlier one."""
        given = {name: value for name, value in options.items() if value is not None}
        times = given.keys() & _TIMES
        if len(times) > 1:
            raise InvalidValue("give only one of delay, at and debounce.")
        changes: dict[str, Any] = dict.fromkeys(_TIMES if times else ())
        for name, value in given.items():
            changes |= _checked(name, value, owner)
        result = msgspec.structs.replace(self, **changes)
        result._check_together(owner)
        return result

    def _check_together(self, owner: str) -> None:
        given = self.given
        for option, others, reason in _CONTRADICTIONS:
            for other in others if option in given else ():
                if other in given:
                    raise DefinitionError(f"{owner} cannot have {option} and {other}: {reason}.")
        wait = self.delay or self.debounce
        if (wait and self.expires and self.expires <= wait) or (
            self.at and self.expires_at and self.expires_at <= self.at
        ):
            raise DefinitionError(f"{owner} expires before it is due, so it could never start.")
        if self.idempotent_for and not self.idempotency_key:
            raise DefinitionError(f"idempotent_for of {owner} goes with an idempotency_key.")


def _moment_ms(value: object, option: str) -> int:
    return math.ceil(checks.zoned(value, option).timestamp() * 1000)


def _checked(name: str, value: Any, owner: str) -> dict[str, Any]:
    match name:
        case "at":
            return {name: _moment_ms(value, name)}
        case "expires" if isinstance(value, datetime):
            return {name: None, "expires_at": _moment_ms(value, name)}
        case "expires":
            duration = checks.milliseconds(value, f"expires of {owner}", DefinitionError, least=1)
            return {name: duration, "expires_at": None}
        case "ordered_by":
            return {name: checked_template(value, owner, name)}
        case "unique" if isinstance(value, bool):
            return {name: value}
        case "unique" | "idempotency_key":
            return {name: checks.key(value, name)}
    return {name: checks.milliseconds(value, name, least=int(name != "delay"))}


def split(options: Mapping[str, Any], kind: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the options that `kind` adds to a handler's, and the rest."""
    own = kind.__annotations__.keys() - HandlerOptions.__annotations__.keys()
    return (
        {name: value for name, value in options.items() if name in own},
        {name: value for name, value in options.items() if name not in own},
    )
