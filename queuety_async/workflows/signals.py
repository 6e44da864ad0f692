"""Match the signals that a run has kept to the step that waits for them. This is pure."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from queuety_async.model import codec
from queuety_async.model.steps import Step
from queuety_async.store.workflows import QueuedLetter

APPROVAL, APPROVED, REJECTED, INPUT = "approval", "approved", "rejected", "input"


class Signal(NamedTuple):
    cause: int
    name: str
    data: dict[str, Any]
    carrier: str = ""


def accepted_signals(step: Step) -> tuple[str, ...]:
    """A default decision also takes what `approve_workflow` sends by default."""
    also = step.decision and step.awaited[0] == APPROVED and APPROVAL not in step.awaited
    return (*step.awaited, APPROVAL) if also else step.awaited


def same_json(a: Any, b: Any) -> bool:
    """Python holds True equal to 1; JSON does not."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_json, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and _contains(whole[key], value) for key, value in part.items()
        )
    return same_json(whole, part)


def matches(
    step: Step, state: Mapping[str, Any], visit: int, letters: Iterable[QueuedLetter]
) -> dict[str, Signal]:
    """The oldest fitting signal of each name, in order of arrival."""
    found: dict[str, Signal] = {}
    key = step.correlation_key
    for letter in letters:
        if letter.event in found or letter.visit not in (0, visit):
            continue
        data = codec.from_fields(letter.payload)
        correlated = key is None or (
            key in state and key in data and same_json(data[key], state[key])
        )
        if correlated and _contains(data, step.match_payload or {}):
            found[letter.event] = Signal(letter.cause, letter.event, data, letter.carrier)
    return found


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
        return codec.public(first.data) | {
            "decision_outcome": outcome,
            "decision_signal": first.name,
        }
    if not step.result_key:
        return codec.public({key: value for each in taken for key, value in each.data.items()})
    several = len(step.awaited) > 1
    return {step.result_key: {each.name: each.data for each in taken} if several else first.data}
