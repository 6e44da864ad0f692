import os

from django.core.wsgi import get_wsgi_application

from queuety_async.integrations import django as queuety

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
application = get_wsgi_application()
# With --preload this runs before the fork, and each of gunicorn's workers then connects anew.
queuety.app.sync.set_budget(queue="mail", rate=1000)
