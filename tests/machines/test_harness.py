import asyncio
import contextlib
from datetime import timedelta

import pytest
import structlog

from queuety_async import ConfigurationError, Queuety
from queuety_async.testing import harness
from tests.machines.support import data, noop, place


async def test_the_fixture_gives_a_fresh_server_whatever_the_apps_url(queuety_harness, server):
    app = Queuety(server.url, namespace="never-written")
    builder = app.machine("m").state("a").action(noop)
    for _ in range(2):
        async with queuety_harness(app) as h:
            assert await app.list_machines() == []
            machine_id = await builder.dispatch()
            await h.drain()
            assert await place(app, machine_id) == ("a", "waiting_event")
    assert server.client.keys("never-written:*") == []


async def test_deps_replaces_the_lifespan_only_inside_the_harness(server, namespace):
    opened = []

    @contextlib.asynccontextmanager
    async def lifespan():
        opened.append("real")
        yield "real"

    def act(ctx):
        return {"deps": ctx.deps}

    app = Queuety(server.url, namespace=namespace, lifespan=lifespan)
    async with harness(app, deps="stand-in", url=server.url, namespace=namespace) as h:
        machine_id = await app.machine("m").state("a").action(act).dispatch()
        await h.drain()
    assert opened == []
    async with app:
        assert (await data(app, machine_id), opened) == ({"deps": "stand-in"}, ["real"])


async def test_nothing_runs_until_the_test_says_so(h):
    machine_id = await h.app.machine("m").state("a").action(noop).dispatch()
    await asyncio.sleep(0.05)
    assert await place(h.app, machine_id) == ("a", "running")


async def test_advance_passes_through_each_timer_at_its_own_time(h):
    start, hours = h.now, []

    async def tick():
        hours.append(round((h.now - start) / timedelta(hours=1)))

    await h.app.machine("m").state("a").action(tick).after(timedelta(hours=5), "a").dispatch()
    await h.advance(timedelta(days=1))
    assert hours == [0, 5, 10, 15, 20]
    assert timedelta(hours=24) <= h.now - start < timedelta(hours=24, minutes=2)


async def test_advance_moves_only_its_own_namespace(h, server, namespace):
    async with harness(Queuety(), url=server.url) as other:
        machine_id = await other.app.machine("m").state("a").after(3600, "b").state("b").dispatch()
        await h.advance(7200)
        await other.drain()
        assert await place(other.app, machine_id) == ("a", "waiting_event")


async def test_a_drain_that_cannot_finish_names_the_handler(h):
    async def stuck():
        await asyncio.Event().wait()

    await h.app.machine("m").state("a").action(stuck).dispatch()
    await h.advance(0)
    with pytest.raises(TimeoutError, match="still running: 'stuck'"):
        await h.drain(timeout=0.05)


async def test_an_app_that_is_already_entered_is_refused(app):
    with pytest.raises(ConfigurationError, match="do not enter it first"):
        async with harness(app):
            pass


async def test_a_harness_on_a_shared_server_leaves_the_apps_own_namespace_alone(server, namespace):
    app = Queuety(server.url, namespace=namespace)
    expiring = app.machine("m").state("a").after(3600, "b").state("b", "cancelled")
    async with app:
        real = await expiring.dispatch()
    for _ in range(2):
        async with harness(app, url=server.url) as h:
            assert await app.list_machines() == []
            await expiring.dispatch()
            await h.advance(7200)
    async with app, app.worker() as worker:
        await worker.until_idle()
        assert await place(app, real) == ("a", "waiting_event")


async def test_advance_warns_once_when_it_leaves_a_handler_behind(h):
    async def stuck():
        await asyncio.Event().wait()

    await h.app.machine("m").state("a").action(stuck).dispatch()
    with structlog.testing.capture_logs() as lines:
        await h.advance(60)
    assert [line["handlers"] for line in lines if line["event"].startswith("clock")] == [["stuck"]]
