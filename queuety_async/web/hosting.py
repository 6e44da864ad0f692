"""The app's lifetime inside a web server, with a worker if one is asked for."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from queuety_async import ConfigurationError, Queuety, Worker
from queuety_async.model import checks


def lifetime(app: Queuety, worker: bool | Worker) -> AbstractAsyncContextManager[Any]:
    """Nested in the app's own, for `async with app, lifetime(...)`; it can be entered again."""
    if isinstance(worker, Worker):
        return worker
    if not isinstance(worker, bool):
        raise ConfigurationError(
            f"worker must be True, False or app.worker(...), not {checks.shown(worker)}."
        )
    return app.worker() if worker else app
