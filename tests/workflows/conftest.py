import pytest


@pytest.fixture
def flow(h):
    """An empty builder on the harness's app."""
    return h.app.workflow("flow")


@pytest.fixture
async def live(app):
    """An app whose worker runs by itself, on the real clock."""
    async with app.worker(grace=0):
        yield app
