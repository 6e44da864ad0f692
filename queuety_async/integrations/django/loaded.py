"""The app with all of the project's handlers, for the `queuety` command and its workers."""

import sys
from importlib import import_module

import django
from django.conf import settings

from queuety_async.integrations.django.configuration import configured_app

django.setup()
# Views, and whatever they import, may declare handlers too.
if urls := getattr(settings, "ROOT_URLCONF", None):
    import_module(urls)
_BACKEND = "queuety_async.integrations.django.backend"
if any(_BACKEND in each["BACKEND"] for each in getattr(settings, "TASKS", {}).values()):
    import_module(_BACKEND).declare_tasks_in(list(sys.modules.values()))

app = configured_app()
