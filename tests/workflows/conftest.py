import pytest


@pytest.fixture
def flow(h):
    """An empty builder on the harness's app."""
    return h.app.workflow("flow")
