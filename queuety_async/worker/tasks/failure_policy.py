"""Decide what follows a failed attempt: a retry, a pause that spends no attempt, or the end."""

import random
from collections.abc import Mapping
from typing import Any

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.handler import Runnable
from queuety_async.kernel.handlers.outputs import Outputs
from queuety_async.model import checks
from queuety_async.model.errors import InvalidValue, Permanent, RetryAfter
from queuety_async.model.logs import log
from queuety_async.model.policy import DEFAULT_ATTEMPTS, Policy, fill, group_budget
from queuety_async.store.operations import budgets
from queuety_async.worker.tasks.task import Task


class Fallible(Task):
    """`number` is this attempt's, and `failures` counts the earlier ones that failed."""

    handler: Runnable
    policy: Policy
    number = 1
    failures = 0
    default_attempts = DEFAULT_ATTEMPTS
    # What group templates are filled from.
    group_values: Mapping[str, Any] = {}
    outputs: Outputs | None = None
    duration_us = 0

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        """With no error, no attempt is spent. With no delay, there is no retry."""
        raise NotImplementedError

    @property
    def is_last_attempt(self) -> bool:
        return self.failures + 1 >= (self.policy.max_attempts or self.default_attempts)

    async def handle_failure(self, error: BaseException) -> None:
        """In a group, a final error goes before any other, and that before `RetryAfter`."""
        causes = failures.causes(error)
        final = bool(self.outputs and self.outputs.unsaved) or any(map(self._is_final, causes))
        requests = [cause for cause in causes if isinstance(cause, RetryAfter)]
        if len(requests) == len(causes) and not final:
            try:
                return await self._retry_after(requests)
            except (InvalidValue, AttributeError) as unusable:
                error, final = Permanent(f"RetryAfter cannot be used: {unusable}"), True
        self.core.tally.add_failure(self.handler.name, self.duration_us)
        if final or self.is_last_attempt:
            return await self.give_up(error)
        self.core.on_failure(error)
        described = failures.describe(error)
        delay_ms = self.policy.retry_delay_ms(self.failures + 1, random.random())
        log.warning("attempt_failed", **self._logged(described), retry_in_ms=delay_ms)
        return await self.fail(described, delay_ms)

    def _is_final(self, cause: BaseException) -> bool:
        is_retried = isinstance(cause, (RetryAfter, self.handler.retry_on))
        return isinstance(cause, Permanent) or not is_retried

    async def _retry_after(self, requests: list[RetryAfter]) -> None:
        delays_ms = [checks.milliseconds(request.seconds, "its delay") for request in requests]
        for request, delay_ms in zip(requests, delays_ms, strict=True):
            if request.group is not None:
                named = request.group in (self.policy.groups or ())
                group = fill(request.group, self.group_values) if named else request.group
                budget = group_budget(checks.key(group, "its group"))
                await budgets.hold(self.core.store.shards[0], budget, delay_ms)
        await self.fail(None, max(delays_ms))

    async def give_up(self, error: BaseException) -> None:
        self.core.on_failure(error)
        described = failures.describe(error)
        log.error("attempts_exhausted", **self._logged(described), trace=described["trace"])
        await self.fail(described, None)

    def _logged(self, error: dict[str, str]) -> dict[str, Any]:
        return {
            "id": self.run_task.run_id if self.run_task else self.ref,
            "handler": self.handler.name if hasattr(self, "handler") else "(built in)",
            "attempt": self.number,
            "error": f"{error['class']}: {error['message']}",
        }
