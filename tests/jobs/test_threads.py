import asyncio
import threading

import pytest

from queuety_async import ConfigurationError, DefinitionError, JobCancelled
from tests.jobs.support import counted
from tests.support.waiting import eventually


@pytest.fixture
def held(app):
    """A sync job that runs until `held.release` is set."""

    @app.job(max_attempts=1)
    def held() -> int:
        job.started.append(threading.get_ident())
        job.release.wait(30)
        return threading.get_ident()

    job = held
    job.started, job.release = [], threading.Event()
    yield job
    job.release.set()


async def test_threads_are_bounded_apart_from_slots(app, held):
    @app.job
    async def quick() -> None: ...

    jobs = await held.enqueue_many([{}] * 30)
    async with app.worker():
        await eventually(lambda: len(held.started) == 10)
        await (await quick.enqueue()).result(10)
        assert len(held.started) == 10
        held.release.set()
        assert len({await job.result(10) for job in jobs}) == 10
    with pytest.raises(ConfigurationError, match="threads"):
        app.worker(threads=0)


async def test_waiting_for_a_thread_spends_no_timeout_and_a_cancel_ends_it(app, held):
    async with app.worker(threads=1):
        await held.enqueue()
        await eventually(lambda: held.started)
        hasty, unwanted = await held.with_options(timeout=0.5).enqueue(), await held.enqueue()
        await counted(app, "running", 3)
        await unwanted.cancel()
        await asyncio.sleep(0.7)
        held.release.set()
        await hasty.result(10)
        await counted(app, "running", 0)
    assert len(held.started) == 2


async def test_a_stopping_worker_hands_back_at_once_what_has_no_thread(app, held):
    await held.enqueue_many([{}] * 5)
    worker = await app.worker(threads=1).__aenter__()
    await counted(app, "running", 5)
    await eventually(lambda: held.started)
    leaving = asyncio.create_task(worker.__aexit__())
    await counted(app, "resumed", 4)
    held.release.set()
    await leaving
    assert len(held.started) == 1


async def test_no_budget_is_taken_and_no_expiry_lifted_before_a_thread_is_free(app, held):
    async with app.worker(threads=1):
        await held.enqueue()
        await eventually(lambda: held.started)
        budgeted = await held.with_options(concurrency_group="g", concurrency_limit=1).enqueue()
        hasty, plain = await held.with_options(expires=0.5).enqueue(), await held.enqueue()
        with pytest.raises(JobCancelled, match="expired"):
            await hasty.result(10)
        assert await app.list_budgets() == []
        held.release.set()
        await asyncio.gather(budgeted.result(10), plain.result(10))
    assert len(held.started) == 3


async def test_thread_middleware_wraps_sync_code_inside_its_thread(h):
    seen = []
    for name in ("outer", "inner"):

        @h.app.thread_middleware
        def hook(ctx, call_next, name=name):
            seen.append((name, ctx.handler, threading.get_ident()))
            return call_next()

    @h.app.job
    def plain() -> int:
        return threading.get_ident()

    @h.app.job
    async def remembers(ctx) -> int:
        return await ctx.once("thread", threading.get_ident)

    for job in (plain, remembers):
        seen.clear()
        thread = await (await job.enqueue()).result(10)
        assert seen == [("outer", job.name, thread), ("inner", job.name, thread)]
    with pytest.raises(DefinitionError, match="plain `def`"):
        h.app.thread_middleware(asyncio.sleep)
