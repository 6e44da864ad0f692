"""Call the user's sync code in a thread, inside the app's thread hooks."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import anyio

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.runtime import Runtime


def in_thread(runtime: Runtime, ctx: object, call: Callable[[], Any]) -> Any:
    """The first hook that was added is the outermost."""
    for hook in reversed(runtime.thread_hooks) if ctx else ():
        call = partial(hook, ctx, call)
    return failures.carried(call)


async def to_thread(runtime: Runtime, ctx: object, call: Callable[[], Any]) -> Any:
    """For code that a handler waits for, and that therefore cannot wait for a handler's thread."""
    hooked = partial(in_thread, runtime, ctx, call)
    if runtime.lent_thread is None:
        return await anyio.to_thread.run_sync(hooked)
    outcome, context = Future[Any](), contextvars.copy_context()

    def errand() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(hooked))
            except BaseException as error:
                outcome.set_exception(error)

    runtime.lent_thread.put(errand)
    return await asyncio.wrap_future(outcome)
