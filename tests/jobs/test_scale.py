"""Large backlogs. QUEUETY_TEST_FULL_SIZE=1 runs them with 100,000 jobs."""

import asyncio

import pytest

from queuety_async import Queuety
from queuety_async.testing import harness
from tests.jobs.support import BUDGET_KEYS, counted, size, stored_keys
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

HOUR = 3600


@pytest.fixture
def server():
    """Its own, since commands and memory are counted."""
    with RedisServer() as started:
        yield started


def commands(server):
    return server.client.info("stats")["total_commands_processed"]


def memory(server):
    """What the keys take, without the buffers of connections."""
    return sum(server.client.memory_usage(key, samples=0) for key in server.client.scan_iter())


async def commands_while_nothing_happens(server):
    before = commands(server)
    await asyncio.sleep(1)
    return commands(server) - before


async def commands_for_a_job(server, job):
    """The least of a few, since a heartbeat may come between."""
    counts = []
    for _ in range(5):
        before = commands(server)
        await (await job.enqueue()).result(10)
        counts.append(commands(server) - before)
    return min(counts)


async def test_a_tenant_at_its_limit_delays_no_other_and_leaves_redis_idle(app, server, gates):
    @app.job(concurrency_group="tenant:{tenant}", concurrency_limit=1)
    async def work(tenant):
        await gates.enter(tenant)

    await work.enqueue_many([{"tenant": "flood"}] * 10_000)
    await work.enqueue("other")
    async with app.worker(grace=0):
        await gates.hold("flood", "other")
        await counted(app, "parked", 9_999)
        assert await commands_while_nothing_happens(server) < 100


async def test_many_parked_groups_cost_nothing_and_leave_nothing(server, namespace):
    groups, each = size(2000, 10_000), size(2, 10)
    async with harness(Queuety(), url=server.url, namespace=namespace) as h:
        done = []

        @h.app.job(concurrency_group="tenant:{tenant}")
        async def work(tenant):
            done.append(tenant)

        @h.app.job(concurrency_group="unrelated", concurrency_limit=1)
        async def unrelated(): ...

        alone = await commands_for_a_job(server, unrelated)
        await h.app.set_budget(group="tenant:*", rate=1, per=HOUR)
        await work.enqueue_many({"tenant": n % groups} for n in range(groups * (each + 1)))
        await h.drain(100)
        assert (await h.app.queue_stats()).parked == groups * each
        async with h.app.worker():
            assert await commands_while_nothing_happens(server) < 200
        assert await commands_for_a_job(server, unrelated) <= alone * 1.5

        await h.app.delete_budget(group="tenant:*")
        await h.drain(100)
        assert len(done) == groups * (each + 1)
        assert not stored_keys(server, namespace) & BUDGET_KEYS


async def test_memory_returns_to_its_baseline_while_one_job_stays_pending(server, namespace, gates):
    count = size(20_000, 100_000)
    async with harness(Queuety(), url=server.url, namespace=namespace) as h:

        @h.app.job
        async def send(number: int): ...

        pending = await h.app.job(gates.enter).enqueue("pending")
        await h.advance(1)
        baseline = memory(server)
        await send.enqueue_many({"number": number} for number in range(count))
        queued = memory(server) - baseline
        assert queued / count < 400
        await h.advance(HOUR + 60, 100)
        assert server.client.hlen(h.app._runtime.store.shards[0].keys.fixed("jobs")) == 1

        async def is_back():
            # Redis shrinks a hash's table by a step each time that it is read, and only so far.
            await asyncio.gather(*(pending.info() for _ in range(500)))
            return memory(server) - baseline < queued * 0.03

        await eventually(is_back)
        assert gates.started == ["pending"]
        gates.open_all()
        await pending.result(10)
