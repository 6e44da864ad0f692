"""What a host of either kind is given: the app's lifetime, with its worker, and the site."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from queuety_async import ConfigurationError, Queuety, Worker
from queuety_async.model import checks

if TYPE_CHECKING:
    from queuety_async.web.site import Site

MAX_BODY = 1024 * 1024


def lifetime(app: Queuety, worker: bool | Worker) -> AbstractAsyncContextManager[Any]:
    """Nested in the app's own, for `async with app, lifetime(...)`; it can be entered again."""
    if isinstance(worker, Worker):
        return worker
    if not isinstance(worker, bool):
        raise ConfigurationError(
            f"worker must be True, False or app.worker(...), not {checks.shown(worker)}."
        )
    return app.worker() if worker else app


def load_site(authorize: Callable[[Any], Any], max_body: int) -> "Site":
    """A host that only embeds the app never imports the templates."""
    from queuety_async.web.site import Site

    return Site(authorize, max_body)
