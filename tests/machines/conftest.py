import pytest

from queuety_async import Queuety


@pytest.fixture
async def live(app):
    """An app whose worker runs by itself, on the real clock."""
    async with app.worker(grace=0):
        yield app


@pytest.fixture
async def stranger(server, namespace):
    """Another app on the same data, which has none of the test's code."""
    async with Queuety(server.url, namespace=namespace) as other:
        yield other
