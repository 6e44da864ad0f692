import pytest

from queuety_async import Queuety


@pytest.fixture
def app(server, namespace):
    """An app that nothing enters."""
    made = Queuety(server.url, namespace=namespace)
    yield made
    made.sync.close()


@pytest.fixture
def add(app):
    @app.job
    def add(a: int, b: int = 0) -> int:
        return a + b

    return add


@pytest.fixture
def ticket(app):
    return app.machine("ticket").state("open").on("close", "closed").state("closed", "completed")
