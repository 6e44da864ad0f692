"""Treat a handler's database connections as Django treats a request's, in their own thread.

A connection that is kept is always checked before a handler first uses it, whatever
CONN_HEALTH_CHECKS says: it may have been idle for hours, and a failure would cost an attempt.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import SyncToAsync
from django.db import connections

from queuety_async.integrations.django.transactions import stand_in_for_commit
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.runtime import runtime_of


def _tidy(closing: bool) -> None:
    """One that is in a transaction is a test's, and the handler runs in the test's thread."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            if closing:
                connection.close_if_unusable_or_obsolete()
            connection.health_check_enabled, connection.health_check_done = True, False


def around_sync_handler(ctx: Context, call_next: Callable[[], Any]) -> Any:
    _tidy(closing=True)
    try:
        return call_next()
    finally:
        _tidy(closing=True)
        if runtime_of(ctx).lent_thread is not None:
            stand_in_for_commit()


class BeforeAsyncHandler:
    """All async handlers reach the ORM through one thread of asgiref's, which takes calls in order.

    Its connection stays open, since another handler may be in the middle of reading from it.
    """

    _is_queued = False

    def _check(self) -> None:
        self._is_queued = False
        _tidy(closing=False)

    def __call__(self, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        if not self._is_queued and ctx.queue is not None:
            self._is_queued = True
            SyncToAsync.single_thread_executor.submit(self._check)
        return call_next()
