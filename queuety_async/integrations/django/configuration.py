"""Make the app from the setting QUEUETY."""

import inspect
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from queuety_async.app import Queuety
from queuety_async.integrations.django import connections, transactions
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model import checks

# gunicorn kills a worker whose request has taken 30 s, and a request may make more than one call.
_CALL_TIMEOUT = 10
_KEYS = (*inspect.signature(Queuety).parameters, "app")


def _make(options: dict[str, Any]) -> Queuety:
    for key in options.keys() - _KEYS:
        hint = checks.near_match(str(key).lower(), _KEYS) or f" It takes {checks.listed(_KEYS)}."
        raise ImproperlyConfigured(f"the setting QUEUETY has no key {key!r}.{hint}")
    if "app" not in options:
        if isinstance(options.get("lifespan"), str):
            options["lifespan"] = import_string(options["lifespan"])
        return Queuety(**{"call_timeout": _CALL_TIMEOUT, **options})
    if len(options) > 1 or not isinstance(own := import_string(options["app"]), Queuety):
        raise ImproperlyConfigured(
            'QUEUETY["app"] is the dotted path of a Queuety, and goes with no other key.'
        )
    return own


@cache
def configured_app() -> Queuety:
    app = _make(dict(getattr(settings, "QUEUETY", {})))
    app.thread_middleware(connections.around_sync_handler)
    app.middleware(connections.BeforeAsyncHandler())
    runtime_of(app).before_drain.append(transactions.stand_in_for_commit)
    return app
