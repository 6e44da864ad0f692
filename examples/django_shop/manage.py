"""A shop that sends receipts and keeps a ledger in the background. From this folder:

    python manage.py migrate
    python manage.py queuety worker
    gunicorn shop.wsgi --preload
    curl -d customer=ada -d cents=900 http://127.0.0.1:8000/orders
    pytest

It uses SQLite, or Postgres if $PGDATABASE is set.
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line(sys.argv)
