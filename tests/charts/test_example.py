from datetime import timedelta

import pytest

from examples.order_chart import app, first_state, order
from queuety_async.testing import harness
from tests.machines.support import events


@pytest.fixture
async def h(server):
    async with harness(app, url=server.url) as tools:
        yield tools


@pytest.fixture
async def run(h):
    return app.get_run(await order.dispatch(first_state(h.now)))


async def test_a_renewal_comes_on_its_date_after_a_hold(h, run):
    began = h.now
    assert (await run.call("pay")).active_states == ["paid", "packed"]
    assert (await run.call("hold")).active_states == ["on_hold"]
    await h.advance(timedelta(days=20))
    assert (await run.call("release")).active_states == ["paid", "packed"]
    assert (await run.call("collected")).current_state == "delivered"
    await h.advance(timedelta(days=11))
    status = await run.status()
    assert (status.active_states, status.state["parcels"]) == (["unpaid", "waiting"], 1)
    (fired,) = await events(app, run.id, "timer_fired")
    assert abs(fired.created_at - began - timedelta(days=30)) < timedelta(seconds=5)


async def test_an_order_that_is_not_paid_in_time_is_cancelled(h, run):
    await h.advance(timedelta(days=6))
    assert (await run.status()).current_state == "active"
    await h.advance(timedelta(days=2))
    assert (await run.status()).status == "cancelled"


async def test_a_cancel_waits_for_the_packing_and_frees_the_bench(h, run, capsys):
    await run.send("pay")
    assert (await run.send("cancel")).outcome == "queued"
    await h.drain()
    status = await run.status()
    assert (status.status, status.state["parcels"]) == ("cancelled", 1)
    assert capsys.readouterr().out.count("is free") == 1
