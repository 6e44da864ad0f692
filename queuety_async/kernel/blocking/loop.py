"""The one event loop on which a process's blocking calls run, and how a thread waits for it."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

from queuety_async.model.errors import ConfigurationError

Result = TypeVar("Result")

# What a fork has left of the parent. Collecting it would close or disturb the parent's sockets.
inherited: list[object] = []


class _Waiter(threading.local):
    # The blocking harness has the test's thread run these while it waits.
    errands: SimpleQueue[Callable[[], object]] | None = None


waiter = _Waiter()
_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """asyncio's executor shuts down when the main thread ends, though others may go on."""
        look_up = partial(socket.getaddrinfo, *args, **kwargs)
        return await anyio.to_thread.run_sync(look_up, abandon_on_cancel=True)


def _refuse_green_threads() -> None:
    """Every greenlet would take the loop for its own, and Django's ORM would then refuse to run."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        raise ConfigurationError(
            "blocking calls need a real thread, and gevent has patched them. Use gunicorn's sync "
            "or gthread workers."
        )


def shared() -> asyncio.AbstractEventLoop:
    global _loop
    with _starting:
        if _loop is None:
            _refuse_green_threads()
            loop = _Loop()
            threading.Thread(target=loop.run_forever, name="queuety_sync", daemon=True).start()
            _loop = loop
        return _loop


def is_here() -> bool:
    return _loop is not None and asyncio._get_running_loop() is _loop


def run(call: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop) -> Result:
    """The call sees the caller's context variables, and is cancelled if the wait is interrupted."""
    if asyncio._get_running_loop() is loop:
        call.close()
        raise ConfigurationError("a blocking call would wait for its own event loop; await it.")
    future: Future[Result] = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        if (errands := waiter.errands) is not None:
            future.add_done_callback(lambda _: errands.put(lambda: None))
            while not future.done():
                errands.get()()
        return future.result()
    finally:
        future.cancel()


def as_errand(
    errands: SimpleQueue[Any], call: Callable[[], Result], passed_back: type[BaseException]
) -> asyncio.Future[Result]:
    """Have the thread that takes these errands make a call. Other errors stay in that thread."""
    outcome = Future[Result]()

    def errand() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except passed_back as error:
                outcome.set_exception(error)

    errands.put(errand)
    return asyncio.wrap_future(outcome)


def _forget() -> None:
    global _loop, _starting
    inherited.append(_loop)
    _loop, _starting = None, threading.Lock()


def after_fork(renew: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=renew)


after_fork(_forget)
