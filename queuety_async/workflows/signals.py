"""Match the signals that a run has kept to the step that waits for them. This is pure."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from queuety_async.model import codec, indexing, merging
from queuety_async.model.codec import same_json
from queuety_async.model.enums import RejectReason
from queuety_async.model.steps import Step

APPROVAL, APPROVED, REJECTED, INPUT = "approval", "approved", "rejected", "input"
_DECIDED = ("decision_outcome", "decision_signal")


class Signal(NamedTuple):
    number: int
    name: str
    data: dict[str, Any]
    carrier: str = ""
    from_child: bool = False


class Objection(NamedTuple):
    reason: RejectReason
    detail: str


def accepted_signals(step: Step) -> tuple[str, ...]:
    """A default decision also takes what `approve_workflow` sends by default."""
    also = step.decision and step.awaited[0] == APPROVED and APPROVAL not in step.awaited
    return (*step.awaited, APPROVAL) if also else step.awaited


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and _contains(whole[key], value) for key, value in part.items()
        )
    return same_json(whole, part)


def fits(step: Step, state: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    key = step.correlation_key
    correlated = key is None or (key in state and key in data and same_json(data[key], state[key]))
    return correlated and _contains(data, step.match_payload or {})


def matches(
    step: Step, stored: Mapping[str, Any], arrived: Iterable[Signal], index_by: Iterable[str]
) -> tuple[dict[str, Signal], list[tuple[Signal, Objection]]]:
    """The oldest fitting signal of each name, in order of arrival.

    Also those before it that fit and must be rejected.
    """
    found: dict[str, Signal] = {}
    rejected = []
    for signal in sorted(arrived, key=lambda each: each.number):
        if signal.name in found or not fits(step, stored, signal.data):
            continue
        objected = None if signal.from_child else objection(step, stored, signal, index_by)
        if objected is None:
            found[signal.name] = signal
        # A wait for any one is over at the first, and leaves the rest to later waits.
        elif not (found and step.mode == "any"):
            rejected.append((signal, objected))
    return found, rejected


def merged(step: Step, signal: Signal) -> dict[str, Any]:
    """What the wait merges of a signal. It takes a child's ending whole."""
    if step.result_key:
        return {}
    merge = signal.from_child or step.merge
    return merging.merged_part(signal.data, merge) if merge else {signal.name: signal.data}


def protected_key(
    stored: Mapping[str, Any], data: Mapping[str, Any], overwrite: Iterable[str] = ()
) -> str | None:
    return merging.protected_key(stored, data, {*overwrite, *stored.get("_open", ())})


def objection(
    step: Step, stored: Mapping[str, Any], signal: Signal, index_by: Iterable[str]
) -> Objection | None:
    """Why the wait cannot merge this signal, if it cannot."""
    data = merged(step, signal)
    unnamed = [key for key in index_by if step.merge is True and key not in step.overwrite]
    key = protected_key(stored, data, step.overwrite)
    key = indexing.changed_key(unnamed, stored, data) if key is None else key
    if key is not None:
        return Objection(RejectReason.PROTECTED_KEY, codec.quoted(key))
    for key in index_by:
        if not indexing.fits(codec.text(data.get(key))):
            return Objection(RejectReason.INVALID_PAYLOAD, indexing.rule_for(key))
    return None


def satisfying(step: Step, found: Mapping[str, Signal]) -> list[Signal]:
    """The signals that the wait takes; none if it must go on waiting."""
    if step.mode == "any":
        return list(found.values())[:1]
    return [found[name] for name in step.awaited] if len(found) == len(step.awaited) else []


def updates_for(step: Step, taken: list[Signal]) -> dict[str, Any]:
    first = taken[0]
    if step.decision:
        outcome = "rejected" if first.name == step.awaited[1] else "approved"
        if step.result_key:
            return {step.result_key: {"outcome": outcome, "signal": first.name, "data": first.data}}
        return merged(step, first) | dict(zip(_DECIDED, (outcome, first.name), strict=True))
    if not step.result_key:
        return {key: value for each in taken for key, value in merged(step, each).items()}
    several = len(step.awaited) > 1
    return {step.result_key: {each.name: each.data for each in taken} if several else first.data}


def open_keys(step: Step, stored: Mapping[str, Any], taken: list[Signal]) -> list[str]:
    """The keys that later signals may replace, once the wait has taken these."""
    earlier = [key for key in stored.get("_open", ()) if key != step.result_key]
    written = [key for each in taken for key in merged(step, each)]
    found = {*earlier, *(key for key in written if stored.get(key) is None)}
    return sorted(found - set(_DECIDED) if step.decision and not step.result_key else found)
