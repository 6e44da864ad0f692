"""Run a function that a blocking call was given in the thread that waits for the call."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from queuety_async.kernel.blocking.loop import waiter


@contextlib.contextmanager
def in_this_thread() -> Iterator[Callable[[Any], Any]]:
    """Gives a wrapper for arguments. A function then has the caller's database connection."""
    saved = waiter.errands
    errands = waiter.errands = saved or SimpleQueue()
    # One at a time, or a function that makes a blocking call would run the next inside it.
    turn = asyncio.Lock()

    def wrap(value: Any) -> Any:
        async def call(*args: Any) -> Any:
            outcome = Future[Any]()

            def errand() -> None:
                if outcome.set_running_or_notify_cancel():
                    try:
                        outcome.set_result(value(*args))
                    except Exception as error:
                        outcome.set_exception(error)

            async with turn:
                errands.put(errand)
                result = await asyncio.wrap_future(outcome)
            return await result if inspect.isawaitable(result) else result

        return call if callable(value) else value

    try:
        yield wrap
    finally:
        waiter.errands = saved
