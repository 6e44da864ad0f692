import os
from pathlib import Path

SECRET_KEY = "for this example only"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["queuety_async.integrations.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if name := os.environ.get("PGDATABASE"):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "CONN_MAX_AGE": 600}
else:
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parent.parent / "shop.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
DATABASES = {"default": database}

# With no "url", it is $QUEUETY_REDIS_URL, or else an embedded server.
QUEUETY = {"namespace": "shop"}
TASKS = {"default": {"BACKEND": "queuety_async.integrations.django.backend.QueuetyBackend"}}
