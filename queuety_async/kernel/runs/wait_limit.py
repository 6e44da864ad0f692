"""Bound a wait, and say why it ran out."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Self

import anyio

from queuety_async.kernel.runs import stalls
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import QueuetyError, WaitTimeout
from queuety_async.store.shard import Shard

# Even with no time to wait, what has already happened is looked up.
_FIRST_LOOK_SECONDS = 1.0


class WaitLimit:
    """An async context manager. Call `looked` once the first read has come back."""

    __slots__ = ("_deadline", "_describe", "_seconds", "_shard", "_timeout")

    def __init__(
        self, timeout: Duration | None, shard: Shard, describe: Callable[[], Awaitable[str]]
    ) -> None:
        self._seconds = None if timeout is None else checks.milliseconds(timeout, "timeout") / 1000
        self._shard = shard
        self._describe = describe

    async def __aenter__(self) -> Self:
        if self._seconds is not None:
            now = self._shard.hints.loop.time()
            self._deadline = now + self._seconds
            self._timeout = asyncio.timeout_at(max(self._deadline, now + _FIRST_LOOK_SECONDS))
            await self._timeout.__aenter__()
        return self

    @property
    def is_ample(self) -> bool:
        """Whether there is time to wait for a hint before the first read."""
        return self._seconds is None or self._seconds >= _FIRST_LOOK_SECONDS

    def looked(self) -> None:
        if not self.is_ample:
            self._timeout.reschedule(self._deadline)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._seconds is None:
            return
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            raise WaitTimeout(f"after {self._seconds:g} s, {await self._diagnose()}") from None

    async def _diagnose(self) -> str:
        with contextlib.suppress(TimeoutError, QueuetyError):
            with anyio.fail_after(0.25):
                found = await asyncio.gather(
                    self._describe(),
                    stalls.missing_workers(self._shard),
                    stalls.holds(self._shard),
                )
                return " ".join([found[0], *found[1], *found[2]])
        return "the wait is not over, and Redis does not say why."
