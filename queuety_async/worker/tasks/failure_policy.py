"""Decide what follows a failed attempt: a retry, a pause that spends no attempt, or the end."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.handler import Runnable
from queuety_async.model import checks
from queuety_async.model.errors import InvalidValue, Permanent, RetryAfter
from queuety_async.model.policy import Policy, fill, group_budget


class Pause(NamedTuple):
    """`holds` has each budget that pauses too, and for how long."""

    delay_ms: int
    holds: list[tuple[str, int]]


class Failed(NamedTuple):
    """With no delay, there is no retry."""

    error: BaseException
    delay_ms: int | None = None


def decide(
    error: BaseException,
    handler: Runnable,
    policy: Policy,
    group_values: Mapping[str, Any],
    retry_number: int | None,
) -> Pause | Failed:
    """In a group, a final error goes before any other, and that before `RetryAfter`.

    There is no `retry_number` after the last attempt.
    """
    causes, retried = failures.causes(error), (RetryAfter, handler.retry_on)
    if any(isinstance(cause, Permanent) or not isinstance(cause, retried) for cause in causes):
        return Failed(error)
    requests = [cause for cause in causes if isinstance(cause, RetryAfter)]
    if len(requests) < len(causes):
        return Failed(error, retry_number and policy.retry_delay_ms(retry_number, random.random()))
    try:
        delays_ms = [checks.milliseconds(request.seconds, "its delay") for request in requests]
        holds = [
            (_budget_of(request.group, policy, group_values), delay_ms)
            for request, delay_ms in zip(requests, delays_ms, strict=True)
            if request.group is not None
        ]
    except (InvalidValue, AttributeError) as unusable:
        return Failed(Permanent(f"RetryAfter cannot be used: {unusable}"))
    return Pause(max(delays_ms), holds)


def _budget_of(group: str, policy: Policy, values: Mapping[str, Any]) -> str:
    filled = fill(group, values) if group in (policy.groups or ()) else group
    return group_budget(checks.key(filled, "its group"))
