import os

import pytest

from queuety_async.testing import blocking_harness


@pytest.fixture
def h(db):
    from queuety_async.integrations.django import app

    with blocking_harness(app, url=os.environ.get("QUEUETY_REDIS_URL")) as tools:
        yield tools
