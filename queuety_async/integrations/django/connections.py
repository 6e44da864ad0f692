"""Treat a handler's database connections as Django treats a request's, in their own thread.

A connection that is kept is always checked before a handler first uses it, whatever
CONN_HEALTH_CHECKS says: it may have been idle for hours, and a failure would cost an attempt.
"""

import threading
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from queuety_async.integrations.django.transactions import stand_in_for_commit
from queuety_async.kernel.handlers.context import Context


class _Thread(threading.local):
    runs_handlers = False


_thread = _Thread()
# Async handlers reach the ORM through one thread of asgiref's, which no hook of ours runs in.
_elsewhere = WeakSet[BaseDatabaseWrapper]()
_changing = threading.Lock()


@receiver(connection_created)
def _note(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if not _thread.runs_handlers:
        with _changing:
            _elsewhere.add(connection)


def _check_at_next_use(connection: BaseDatabaseWrapper) -> None:
    if not connection.in_atomic_block:
        connection.health_check_enabled, connection.health_check_done = True, False


def _tidy() -> None:
    """One that is in a transaction is a test's, and the handler runs in the test's thread."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            _check_at_next_use(connection)


def around_sync_handler(ctx: Context, call_next: Callable[[], Any]) -> Any:
    _thread.runs_handlers = True
    _tidy()
    try:
        return call_next()
    finally:
        _tidy()
        if ctx._runtime.lent_thread is not None:
            stand_in_for_commit()


async def before_async_handler(ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """That connection stays open, since other handlers may be in the middle of using it."""
    if ctx.queue is not None:
        with _changing:
            for connection in _elsewhere:
                _check_at_next_use(connection)
    return await call_next()
