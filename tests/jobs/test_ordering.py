import asyncio
import random
import threading
from collections import defaultdict

import pytest

from queuety_async import DefinitionError, InvalidValue, Permanent, Queuety
from queuety_async.testing import harness
from tests.jobs.support import counted, size, stored_keys
from tests.support.waiting import eventually


@pytest.fixture
def gated(app, gates):
    @app.job(ordered_by="{customer}")
    async def gated(customer: str, name: str) -> None:
        await gates.enter(name)

    return gated


async def test_a_key_runs_in_order_across_jobs_lanes_shards_workers_and_retries(server, namespace):
    app, chance = Queuety(server.url, namespace=namespace, shards=4), random.Random(1)
    ran, busy, keys = defaultdict(list), set(), size(40, 1000)

    async def work(customer: int, number: int) -> None:
        assert customer not in busy, "two at once"
        busy.add(customer)
        await asyncio.sleep(chance.random() / 500)
        busy.remove(customer)
        if chance.random() < 0.2:
            raise ConnectionError
        ran[customer].append(number)

    options = {"ordered_by": "c{customer}", "retry_on": ConnectionError, "max_attempts": 99}
    charge = app.job(name="charge", backoff=0.002, **options)(work)
    refund = app.job(name="refund", backoff=0, queue="refunds", priority="high", **options)(work)
    async with app, app.worker(), app.worker():
        for number in range(10):
            calls = [{"customer": each, "number": number} for each in range(keys)]
            last = await chance.choice([charge, refund]).enqueue_many(calls)
        await asyncio.gather(*(job.result(60) for job in last))
    assert ran == {customer: list(range(10)) for customer in range(keys)}


async def test_those_behind_say_so_and_hold_up_no_other_key(app, gated, gates):
    async with app.worker(concurrency=2):
        jobs = [await gated.enqueue('~a"é', f"a{n}") for n in range(4)]
        await gated.enqueue("b", "b0")
        await gates.hold("a0", "b0")
        first = await app.list_jobs(status="behind", limit=2)
        rest = await app.list_jobs(status="behind", cursor=first.cursor)
        assert [row.id for row in first + rest] == [job.id for job in jobs[1:]]
        assert first[0].waiting_for == r'the earlier jobs that are ordered by "~a\"é"'
        await jobs[1].cancel()
        assert (await app.queue_stats()).behind == 2
        await jobs[0].cancel()
        await gates.hold("a2", "b0")
        gates.open_all()
        await jobs[3].result(10)
    assert (await app.queue_stats()).behind == 0


async def test_a_dead_letter_lets_the_next_go_and_is_retried_last(h):
    ran, broken = [], {0}

    @h.app.job(ordered_by="all", backoff=60)
    async def work(number: int) -> None:
        ran.append(number)
        if number in broken:
            raise Permanent("no") if number == 0 else ConnectionError

    dead = await work.enqueue(0)
    broken.add(1)
    await work.enqueue_many([{"number": 1}, {"number": 2}])
    await h.drain()
    await h.app.retry_job(dead.id)
    await h.drain()
    assert ran == [0, 1]
    broken.clear()
    await h.advance(61)
    assert ran == [0, 1, 1, 2, 0]
    assert (await dead.info()).attempts == 2


@pytest.mark.parametrize("stop", ["cancel", "timeout"])
async def test_the_next_waits_for_a_thread_that_runs_on(app, stop):
    seen, release = [], threading.Event()

    @app.job(ordered_by="all", max_attempts=1)
    def work(name: str) -> None:
        seen.append(name)
        release.wait(30)
        seen.append(f"{name} ended")

    async with app.worker():
        first = await work.with_options(timeout=0.05 if stop == "timeout" else 60).enqueue("first")
        second = await work.enqueue("second")
        await eventually(lambda: seen)
        if stop == "cancel":
            await first.cancel()
        await asyncio.sleep(0.3)
        release.set()
        await second.result(10)
    assert seen == ["first", "first ended", "second", "second ended"]
    assert (await first.info()).status == ("buried" if stop == "timeout" else "cancelled")


async def test_a_job_that_is_cancelled_on_a_lost_worker_frees_its_key(app, gated, gates):
    first, second = [await gated.enqueue("a", name) for name in ("first", "second")]
    async with app.worker(grace=0) as lost:
        await gates.hold("first")
        lost._core.abandon_all()
        await first.cancel()
    gates.open_all()
    async with app.worker():
        await second.result(10)
    assert (await first.info()).attempts == 1


async def test_effects_and_schedules_keep_the_order_and_nothing_is_left(server, namespace):
    async with harness(Queuety(shards=4), url=server.url, namespace=namespace) as h:
        ran = defaultdict(list)

        @h.app.job(ordered_by="{key}")
        async def work(key: int, number: int = -1) -> None:
            ran[key].append(number)

        @h.app.job
        async def fan(ctx) -> None:
            for number in range(5):
                for key in range(8):
                    ctx.enqueue(work, key, number)

        await fan.enqueue()
        await (await work.enqueue(99)).cancel()
        await h.drain()
        assert ran == {key: list(range(5)) for key in range(8)}
        await h.advance(4000)
        assert not stored_keys(server, namespace) & {"index", "counts", "jobs", "job_states"}
        await h.app.pause_queue()
        for key in range(8):
            h.app.schedule(work, {"key": key}, every=100, overlap="skip", name=f"s{key}")
            await work.enqueue(key)
        await h.advance(350)
        await counted(h.app, "behind", 8)


async def test_a_repeat_is_known_by_its_idempotency_key_within_its_order(app, gated):
    event = gated.with_options(idempotency_key="event-1")
    assert await event.enqueue("a", "x") == await event.enqueue("a", "y")
    assert await event.enqueue("a", "x") != await event.enqueue("b", "x")


async def test_what_cannot_be_ordered_is_refused(app, gated):
    with pytest.raises(DefinitionError, match=r"ordered_by of job 'x' names \{custmer\}.*customer"):
        app.job(name="x", ordered_by="{custmer}")(lambda customer: None)
    with pytest.raises(DefinitionError, match="not a valid template"):
        gated.with_options(ordered_by="{customer.id}")
    for option in ("delay", "debounce"):
        with pytest.raises(DefinitionError, match=f"cannot have ordered_by and {option}"):
            gated.with_options(**{option: 1})
    with pytest.raises(DefinitionError, match="cannot have ordered_by"):
        app.machine("m").on_end(gated)
    with pytest.raises(InvalidValue, match="ordered_by"):
        await gated.enqueue_many([{"customer": c, "name": ""} for c in ("a", "x" * 100_000)])
    assert (await app.queue_stats()).pending == 0
