"""Over a slow link, a worker claims ahead while its tasks are quick, and only then."""

import asyncio

import pytest

from queuety_async import Priority, Queuety
from queuety_async.worker.loops import prefetching
from tests.support.proxy import Proxy

SLOTS = 4


class Far:
    def __init__(self, app):
        self.app, self.ran, self.going, self.most_going = app, [], 0, 0
        self.gate = asyncio.Semaphore(0)

        @app.job
        async def work(number: int, slow: bool = False) -> None:
            self.ran.append(number)
            self.going += 1
            self.most_going = max(self.most_going, self.going)
            await (self.gate.acquire() if slow else asyncio.sleep(0))
            self.going -= 1

        self.work = work

    async def enqueue(self, quick, slow=0):
        calls = [{"number": number, "slow": number >= quick} for number in range(quick + slow)]
        return await self.work.enqueue_many(calls)

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.001)

    async def until_stuck_with_more(self, worker):
        """Returns the refs of the slow tasks that it has claimed and has no slot for."""
        waiting = worker._claimer.prefetcher.waiting
        await self.until(lambda: self.going == SLOTS and self.ran[-SLOTS] >= 100 and waiting)
        return [task.ref for task, _ in waiting]

    def open_gate(self):
        for _ in range(100):
            self.gate.release()


@pytest.fixture
async def far(lone_server, namespace, monkeypatch):
    monkeypatch.setattr(prefetching, "_WAIT_SECONDS", 1)
    async with Proxy(lone_server) as proxy:
        proxy.delay = 0.01
        async with Queuety(proxy.url, namespace=namespace, shards=1) as app:
            yield Far(app)


async def test_quick_jobs_take_few_round_trips_and_keep_their_order_and_slots(far):
    await far.enqueue(1000)
    async with far.app.worker(concurrency=SLOTS) as worker:
        await worker.until_idle()
    assert far.ran == list(range(1000))
    assert far.most_going == SLOTS
    assert far.app._runtime.store.shards[0].transport._sequence < 1000 / SLOTS / 2


async def test_slow_jobs_are_not_claimed_ahead(far):
    await far.enqueue(0, slow=40)
    async with far.app.worker(concurrency=SLOTS):
        for done in range(5):
            await far.until(lambda done=done: len(far.ran) == SLOTS + done)
            assert (await far.app.queue_stats("default")).running == SLOTS
            far.gate.release()
        far.open_gate()


async def test_what_cannot_start_goes_back_behind_higher_priorities_and_spends_no_attempt(far):
    handles = await far.enqueue(100, slow=60)
    async with far.app.worker(concurrency=SLOTS) as worker:
        await far.until_stuck_with_more(worker)
        async with asyncio.timeout(20):
            while (await far.app.queue_stats("default")).running > SLOTS:
                pass
        assert (await far.app.queue_stats("default")).pending == 60 - SLOTS
        await far.work.with_options(priority=Priority.HIGH).enqueue(-1, slow=True)
        far.gate.release()
        await far.until(lambda: len(far.ran) > 100 + SLOTS)
        assert far.ran[-1] == -1
        far.open_gate()
        await worker.until_idle()
    assert sorted(far.ran) == list(range(-1, 160))
    infos = await asyncio.gather(*(handle.info() for handle in handles))
    assert {(info.status, info.attempts) for info in infos} == {("completed", 1)}


async def test_a_job_that_is_cancelled_while_it_waits_for_a_slot_never_starts(far):
    numbers = {each.id: number for number, each in enumerate(await far.enqueue(100, slow=60))}
    async with far.app.worker(concurrency=SLOTS) as worker:
        ref = (await far.until_stuck_with_more(worker))[0]
        await far.app.cancel_job(ref)
        await far.until(lambda: ref in worker._core.revoked)
        far.open_gate()
        await worker.until_idle()
    assert sorted(far.ran) == [number for number in range(160) if number != numbers[ref]]


async def test_a_worker_that_stops_leaves_what_it_had_not_started(far):
    await far.enqueue(100, slow=60)
    async with far.app.worker(concurrency=SLOTS) as worker:
        await far.until_stuck_with_more(worker)
        asyncio.get_running_loop().call_soon(far.open_gate)
    assert len(far.ran) == 100 + SLOTS
    async with far.app.worker(concurrency=SLOTS) as worker:
        await worker.until_idle()
    assert sorted(far.ran) == list(range(160))


async def test_callers_that_call_again_at_once_share_each_round_trip(far):
    transport = far.app._runtime.store.shards[0].transport
    await far.work.enqueue(0)
    before = transport._sequence

    async def call_in_turn(late):
        await asyncio.sleep(0.002 * late)
        for _ in range(20):
            await far.work.with_options(unique=True).enqueue(0)

    await asyncio.gather(*(call_in_turn(number % 2) for number in range(100)))
    assert transport._sequence - before < 30
