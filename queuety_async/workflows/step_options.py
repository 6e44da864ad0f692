"""Check the options that several kinds of step share. This is pure."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypedDict

from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError


class Timeout(TypedDict, total=False):
    timeout: Duration | None
    on_timeout: str | None


def mode_fields(mode: str, quorum: int | None, *allowed: str) -> dict[str, Any]:
    if mode not in allowed:
        raise DefinitionError(f"mode must be one of {checks.listed(allowed)}, not {mode!r}.")
    if mode != "quorum" and quorum is not None:
        raise DefinitionError("quorum= goes with mode='quorum'.")
    checked = checks.count(quorum, "quorum", DefinitionError) if mode == "quorum" else None
    return {"mode": mode, "quorum": checked}


def timeout_fields(timing: Timeout) -> dict[str, Any]:
    timeout, on_timeout = timing.get("timeout"), timing.get("on_timeout")
    if timeout is None:
        if on_timeout is not None:
            raise DefinitionError("on_timeout= needs timeout=.")
        return {}
    duration_ms = checks.milliseconds(timeout, "timeout", DefinitionError, least=1)
    return {"duration_ms": duration_ms, "target": on_timeout}


def several(given: Any, what: str) -> list[Any]:
    found = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not found:
        raise DefinitionError(f"{what} takes a list that is not empty.")
    return found


def summed_ms(what: str, seconds: Duration, minutes: float, hours: float, days: float) -> int:
    parts = {"seconds": (seconds, 1), "minutes": (minutes, 60), "hours": (hours, 3600)}
    total_ms = 0
    for unit, (amount, factor) in (parts | {"days": (days, 86_400)}).items():
        scaled = amount * factor if isinstance(amount, int | float) else amount
        total_ms += checks.milliseconds(scaled, f"{unit} of {what}", DefinitionError)
    return max(1, checks.milliseconds(timedelta(milliseconds=total_ms), what, DefinitionError))
