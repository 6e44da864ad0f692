"""Nothing that a handler does makes a live worker miss its lease."""

import asyncio
import math
import threading
import time

import pytest

from queuety_async import Queuety
from queuety_async.store.contact import Contact
from queuety_async.store.keys import Keys
from queuety_async.store.transport import hints
from queuety_async.worker import standby
from tests.support.servers import free_port, refuse_writes, wait_until
from tests.support.waiting import eventually


def expiries(server):
    (key,) = server.client.keys("*}:workers")
    return [score for _, score in server.client.zrange(key, 0, -1, withscores=True)]


def outlast_a_lease(server):
    """Blocks until the lease has been renewed past where it would have ended."""
    (first,) = expiries(server)
    wait_until(lambda: expiries(server)[0] > first + 600)


@pytest.fixture
async def app(server, namespace):
    async with Queuety(server.url, namespace=namespace, shards=1) as entered:
        yield entered


async def test_a_handler_that_blocks_the_loop_keeps_its_lease(app, server, logged):
    @app.job
    async def block():
        outlast_a_lease(server)

    async with app.worker(lease=0.3):
        await (await block.enqueue()).result(timeout=20)
    assert logged("lease_lost") == []


async def test_a_blocked_loop_keeps_its_lease_on_a_shard_that_is_just_back(app, server, logged):
    @app.job(max_attempts=1)
    async def block():
        refuse_writes(server, "NOREPLICAS")
        await eventually(lambda: logged("redis_unreachable"))
        server.client.config_set("min-replicas-to-write", 0)
        outlast_a_lease(server)

    async with app.worker(lease=0.3):
        await (await block.enqueue()).result(timeout=30)


def test_a_node_that_is_away_holds_up_no_other_renewal(server):
    def lease(port, number):
        contact = Contact("test", {"host": "127.0.0.1", "port": port}, "test", number, 2)
        return standby.Lease(contact, "token", 3000, float("-inf"))

    key = Keys("test", 1).fixed("workers")
    server.client.zadd(key, {"token": 1})
    leases, seen = [lease(free_port(), 0), lease(server.port, 1)], set()

    def has_been_renewed_often():
        standby.renew_if_late(leases, heartbeat=1)
        seen.add(server.client.zscore(key, "token"))
        return len(seen) > 3

    # One try at the absent node takes longer than this.
    wait_until(has_been_renewed_often, timeout=3)


async def test_heartbeats_do_not_wait_behind_a_handlers_own_calls(server, proxy, namespace):
    app = Queuety(proxy.url, namespace=namespace, shards=1)
    remind = app.job(name="remind")(lambda: None).with_options(delay=3600, unique=True)

    @app.job
    async def campaign():
        proxy.delay = 0.2
        calls = asyncio.gather(*(remind.enqueue() for _ in range(64 * 12)))
        await asyncio.to_thread(outlast_a_lease, server)
        was_behind, proxy.delay = not calls.done(), 0
        await calls
        return was_behind

    async with app.worker(lease=1):
        assert await (await campaign.enqueue()).result(timeout=30)


async def test_a_lease_is_kept_while_a_long_resend_ends_an_outage(server, proxy, namespace, logged):
    app = Queuety(proxy.url, namespace=namespace, shards=1)
    keep = app.job(name="keep")(lambda text: None).with_options(delay=3600)

    def is_uploading():
        batch = app._runtime.store.shards[0].batcher._sending
        return batch and batch.load > 900_000

    def is_cut_off():
        proxy.reset()
        return logged("redis_unreachable")

    @app.job(max_attempts=1)
    async def upload():
        proxy.rate = 100_000
        sending = asyncio.ensure_future(keep.enqueue("x" * 900_000))
        await eventually(is_uploading)
        await eventually(is_cut_off)
        await asyncio.to_thread(outlast_a_lease, server)
        was_behind, proxy.rate = not logged("redis_reachable_again"), math.inf
        await sending
        return was_behind

    async with app.worker(lease=1):
        assert await (await upload.enqueue()).result(timeout=60)


async def test_other_calls_go_between_the_parts_of_a_bulk_enqueue(app):
    remind = app.job(name="remind")(lambda: None).with_options(delay=3600)
    bulk = asyncio.ensure_future(remind.enqueue_many([{}] * 20_000))

    async def delayed():
        return (await app.queue_stats()).delayed

    assert await eventually(delayed) < 20_000
    bulk.cancel()

    async def all_are_stored():
        return await delayed() == 20_000

    await eventually(all_are_stored)


async def test_the_loop_does_not_wait_for_threads_to_start(app, monkeypatch):
    starters, start = [], threading.Thread.start

    def note(thread):
        starters.append(threading.get_ident())
        start(thread)

    together = threading.Barrier(20, timeout=20)
    job = app.job(name="meet")(lambda: together.wait())
    async with app.worker(threads=20):
        monkeypatch.setattr(threading.Thread, "start", note)
        jobs = await job.enqueue_many([{}] * 20)
        assert sorted([await each.result(timeout=20) for each in jobs]) == list(range(20))
    assert len(starters) == 20 and threading.get_ident() not in starters


async def test_a_stuck_thread_shows_in_health_and_in_queue_statistics(app):
    release = threading.Event()
    job = app.job(name="stick", queue="q", timeout=0.05, max_attempts=1)(lambda: release.wait(30))

    async def stuck():
        return (await app.queue_stats("q")).stuck

    async with app.worker(lease=0.6) as worker:
        await job.enqueue()
        assert await eventually(stuck) == 1
        assert "stick" in worker.health().problems[0]
        release.set()
        await eventually(lambda: worker.health().healthy)


@pytest.mark.parametrize("cancels", [2, 3, 10])
async def test_cancelling_again_leaks_no_task_or_lease(app, server, namespace, cancels):
    other, began = Queuety(server.url, namespace=namespace), asyncio.Event()

    @other.job
    async def hold():
        began.set()
        await asyncio.Event().wait()

    async def work():
        async with other.worker():
            await hold.enqueue()
            await asyncio.Event().wait()

    await app.list_workers()
    before, task = asyncio.all_tasks(), asyncio.create_task(work())
    await began.wait()
    for _ in range(cancels):
        task.cancel()
        for _ in range(3):
            await asyncio.sleep(0)
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()
    assert asyncio.all_tasks() == before
    assert await app.list_workers() == []
    assert (await app.queue_stats()).pending == 1


async def test_the_hints_loop_outlives_an_unexpected_error(app, logged, monkeypatch):
    failures, read = [KeyError("once")], hints._read_changes

    def fail_once(message):
        if failures:
            raise failures.pop()
        return read(message)

    monkeypatch.setattr(hints, "_read_changes", fail_once)
    job = app.job(name="slow")(lambda: time.sleep(0.05))
    async with app.worker():
        while not logged("loop_failed"):
            await (await job.enqueue()).result(timeout=20)
        await (await job.enqueue()).result(timeout=20)
    assert [each["loop"] for each in logged("loop_failed")] == ["hints"]
