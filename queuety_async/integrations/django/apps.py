"""What Django runs at start-up."""

from django.apps import AppConfig

from queuety_async.integrations.django.configuration import configured_app, import_handlers


class QueuetyConfig(AppConfig):
    name = "queuety_async.integrations.django"
    label = "queuety"

    def ready(self) -> None:
        configured_app()
        import_handlers()
