"""Call a handler through the app's middleware."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.runtime import Runtime

Middleware: TypeAlias = Callable[[Context, Callable[[], Awaitable[Any]]], Awaitable[Any]]
ThreadHook: TypeAlias = Callable[[Context, Callable[[], Any]], Any]


def through_middleware(
    runtime: Runtime, ctx: Context, call: Callable[[], Awaitable[Any]]
) -> Awaitable[Any]:
    """The first middleware that was added is the outermost."""

    async def innermost() -> Any:
        # What the handler's result leads to continues the trace from inside the middleware.
        ctx._outputs.next_carrier = runtime.carrier()
        return await call()

    chain: Callable[[], Awaitable[Any]] = innermost
    for middleware in reversed(runtime.middleware):
        chain = partial(middleware, ctx, chain)
    return chain()
