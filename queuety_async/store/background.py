"""Start and stop the tasks that outlive the call that needed them.

They are plain asyncio tasks, not members of a task group, so that an app can be entered in one
task and left in another, as web frameworks and test fixtures do.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def detached(work: Coroutine[Any, Any, Result], name: str) -> asyncio.Task[Result]:
    """The task gets an empty context, so one request's variables do not stick to it."""
    return asyncio.create_task(work, name=name, context=contextvars.Context())


async def stop(task: asyncio.Task[Any]) -> None:
    """Cancel until it ends: on Python 3.11 a library's `wait_for` can swallow a cancellation."""
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=0.1)
