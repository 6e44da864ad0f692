import asyncio
import threading

import pytest

from queuety_async import ConfigurationError
from queuety_async.testing import blocking_harness, harness


@pytest.fixture
def h(app, server):
    with blocking_harness(app, url=server.url) as tools:
        yield tools


def test_sync_handlers_run_in_the_tests_thread_when_it_says_so(app, add, h):
    @app.job
    def outer(ctx) -> list[int]:
        add.sync.enqueue(1)
        return [threading.get_ident(), ctx.blocking(ctx.once("thread", threading.get_ident))]

    job = outer.sync.enqueue()
    assert job.info().status == "pending"
    h.drain()
    assert job.info().result == [threading.get_ident()] * 2
    assert {each.handler: each.completed for each in app.sync.handler_stats()} == {
        "outer": 1,
        "add": 1,
    }
    assert add.sync.enqueue(2, 3).result(10) == 5


def test_with_threads_handlers_run_as_in_a_worker(app):
    job = app.job(name="ident")(lambda: threading.get_ident())
    with blocking_harness(app, threads=True):
        assert job.sync.enqueue().result(10) != threading.get_ident()
    assert app.sync.list_queues() == []


def test_the_clock_moves_and_a_handlers_own_error_can_be_raised(app, h):
    @app.job(backoff=3600)
    def flaky(ctx):
        if ctx.attempt < 3:
            raise KeyError(ctx.attempt)

    began, job = h.now, flaky.sync.enqueue()
    with pytest.raises(KeyError, match="1") as raised:
        h.drain(raise_errors=True)
    assert raised.traceback[-1].name == "flaky"
    with pytest.raises(KeyError, match="2"):
        h.advance(3601, raise_errors=True)
    h.advance(3601, raise_errors=True)
    assert (job.info().status, (h.now - began).seconds // 3600) == ("completed", 2)


async def test_the_async_harness_serves_blocking_calls_and_names_a_foreign_loop(app, add):
    async with harness(app) as h:
        assert await asyncio.to_thread(lambda: add.sync.enqueue(1, 1).result(10)) == 2
        for call in (h.drain, app.list_queues):
            with pytest.raises(ConfigurationError, match="harness was entered on another"):
                await asyncio.to_thread(asyncio.run, call())
