"""Suspects of a crash or a hang run one at a time, so that the next shows which is poison.

A trial that could convict also runs apart from all other work, which may be poison too.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sized

import anyio

_LOOK_SECONDS = 0.02


class Trials:
    def __init__(self, running: Sized, claim_again: Callable[[], None]) -> None:
        self.forbid_claims = False
        self._running = running
        self._claim_again = claim_again
        self._turn = anyio.Lock()
        self._suspects = 0

    @contextlib.asynccontextmanager
    async def turn(self, alone: bool) -> AsyncIterator[None]:
        self._suspects += 1
        try:
            async with self._turn:
                self.forbid_claims = alone
                try:
                    while alone and len(self._running) > self._suspects:
                        await anyio.sleep(_LOOK_SECONDS)
                    yield
                finally:
                    self.forbid_claims = False
                    self._claim_again()
        finally:
            self._suspects -= 1
