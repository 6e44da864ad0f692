import pytest

from queuety_async.integrations.django import app
from queuety_async.testing import blocking_harness
from shop.models import Order


@pytest.fixture
def h(db):
    with blocking_harness(app) as harness:
        yield harness


def test_orders_add_up_and_a_declined_one_enqueues_nothing(client, h):
    app.sync.pause_queue("mail")
    for cents in (100, 999_999, 50):
        client.post("/orders", {"customer": "ada", "cents": cents})
    h.drain(raise_errors=True)
    assert [order.balance for order in Order.objects.order_by("id")] == [100, 150]
    assert app.sync.queue_stats("mail").pending == 2


def test_a_report_sees_the_tests_own_rows(client, h):
    Order.objects.create(customer="ada", cents=700)
    report = f"/reports/{client.post('/reports').json()['id']}"
    assert client.get(report).json() == {"status": "READY", "cents": None}
    h.drain(raise_errors=True)
    assert client.get(report).json() == {"status": "SUCCESSFUL", "cents": 700}
