"""What Django runs at start-up."""

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

from queuety_async.integrations.django.configuration import configured_app


class QueuetyConfig(AppConfig):
    name = "queuety_async.integrations.django"
    label = "queuety"

    def ready(self) -> None:
        configured_app()
        autodiscover_modules("tasks")
