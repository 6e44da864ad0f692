import django

FRAMEWORK = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
BACKEND = "queuety_async.integrations.django.backend.QueuetyBackend"
INSTALLED_APPS = ["queuety_async.integrations.django"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": BACKEND, "OPTIONS": {"max_attempts": 3, "backoff": 60}},
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"timeout": 0.05}},
}
