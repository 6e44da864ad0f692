"""The harness for sync tests."""

import contextlib
from collections.abc import Iterator
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, cast

from msgspec import UNSET

from queuety_async.app import Queuety
from queuety_async.kernel.blocking import loop
from queuety_async.kernel.blocking.proxy import entered
from queuety_async.kernel.runtime import runtime_of
from queuety_async.testing.harness import harness

if TYPE_CHECKING:
    from queuety_async.sync import BlockingHarness


@contextlib.contextmanager
def blocking_harness(
    app: Queuety,
    *,
    deps: Any = UNSET,
    url: str | None = None,
    namespace: str | None = None,
    archive: Any = None,
    threads: bool = False,
) -> Iterator["BlockingHarness"]:
    """`harness`, with calls that block.

    Sync handlers run in the test's own thread, one at a time, while it waits in a blocking call.
    So they share its database transaction. With `threads`, they run as they do in a worker.
    """
    runtime = runtime_of(app)
    saved = runtime.lent_thread, loop.waiter.errands
    if not threads:
        runtime.lent_thread = loop.waiter.errands = loop.waiter.errands or SimpleQueue()
    try:
        manager = harness(app, deps=deps, url=url, namespace=namespace, archive=archive)
        with entered(manager, runtime.before_drain) as tools:
            yield cast("BlockingHarness", tools)
    finally:
        runtime.lent_thread, loop.waiter.errands = saved
