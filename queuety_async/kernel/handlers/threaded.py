"""Call the user's sync code in a thread, inside the app's thread hooks."""

import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from queuety_async.kernel.blocking.loop import as_errand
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
    in_context = partial(contextvars.copy_context().run, hooked)
    return await as_errand(runtime.lent_thread, in_context, BaseException)
