"""Run a function that a blocking call was given in the thread that waits for the call."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

from queuety_async.kernel.blocking.loop import as_errand, waiter


@contextlib.contextmanager
def in_this_thread() -> Iterator[Callable[[Any], Any]]:
    """Gives a wrapper for arguments. A function then has the caller's database connection."""
    saved = waiter.errands
    errands = waiter.errands = saved or SimpleQueue()
    # One at a time, or a function that makes a blocking call would run the next inside it.
    turn = asyncio.Lock()

    def wrap(value: Any) -> Any:
        async def call(*args: Any) -> Any:
            async with turn:
                result = await as_errand(errands, lambda: value(*args), Exception)
            return await result if inspect.isawaitable(result) else result

        return call if callable(value) else value

    try:
        yield wrap
    finally:
        waiter.errands = saved
