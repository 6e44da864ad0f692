"""A Django app. Its `app` is the `Queuety` that the setting QUEUETY describes."""

from typing import TYPE_CHECKING

from queuety_async.app import Queuety
from queuety_async.integrations.django.configuration import configured_app
from queuety_async.integrations.django.transactions import enqueue_on_commit

__all__ = ["app", "enqueue_on_commit"]

app: Queuety

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "app":
            return configured_app()
        raise AttributeError(name)
