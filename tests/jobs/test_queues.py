"""Lanes, pausing, statistics, and which worker takes what."""

import asyncio

import psutil
import pytest

from queuety_async import InvalidValue, Priority
from queuety_async.worker.memory import MemoryGate
from tests.jobs.support import counted
from tests.support.waiting import eventually


@pytest.fixture
def calls():
    return []


def declare_note(app, calls, **options):
    @app.job(**options)
    async def note(text):
        calls.append(text)

    return note


async def test_lanes_go_by_priority_and_each_is_first_in_first_out(one_shard, calls):
    note = declare_note(one_shard, calls)
    for number in range(3):
        for priority in Priority:
            await note.with_options(priority=priority).enqueue([priority, number])
    async with one_shard.worker(concurrency=1) as worker:
        await worker.until_idle()
    assert calls == [[priority, number] for priority in reversed(Priority) for number in range(3)]


async def test_an_urgent_job_is_next_after_a_thousand_normal_ones(one_shard, gates):
    work = one_shard.job(gates.enter)
    await work.enqueue_many({"name": number} for number in range(1000))
    async with one_shard.worker(concurrency=2, grace=0):
        await gates.hold(0, 1)
        await work.with_options(priority="urgent").enqueue("urgent")
        gates.open(0)
        await gates.hold(1, "urgent")


@pytest.mark.parametrize("concurrency", [1, 100])
async def test_a_flood_slows_a_lower_lane_and_never_stops_it(one_shard, calls, concurrency):
    note = declare_note(one_shard, calls)
    await note.with_options(priority="urgent").enqueue_many([{"text": "flood"}] * 600)
    await note.with_options(priority="low").enqueue_many([{"text": "low"}] * 20)
    async with one_shard.worker(concurrency=concurrency) as worker:
        await worker.until_idle()
    assert 5 <= calls[:500].count("low") <= 10


async def test_a_busy_queue_does_not_starve_another(one_shard, calls):
    note = declare_note(one_shard, calls)
    for queue in "ab":
        await note.with_options(queue=queue).enqueue_many([{"text": queue}] * 30)
    async with one_shard.worker(concurrency=1) as worker:
        await worker.until_idle()
    assert 8 <= calls[:20].count("a") <= 12


async def test_a_worker_takes_only_its_queues(app, calls):
    note = declare_note(app, calls)
    for queue in ("mail", "{odd}:queue", "default"):
        await note.with_options(queue=queue).enqueue(queue)
    async with app.worker(["mail", "{odd}:queue"]) as worker:
        await worker.until_idle()
    assert sorted(calls) == ["mail", "{odd}:queue"]


async def test_a_paused_queue_waits_until_it_is_resumed(app, calls):
    note = declare_note(app, calls)
    async with app.worker() as worker:
        await app.pause_queue()
        job = await note.enqueue("paused")
        await note.with_options(queue="other").enqueue("other")
        await worker.until_idle()
        assert calls == ["other"]
        assert (await job.info()).waiting_for == "the queue 'default' to be resumed"
        assert (await app.queue_stats()).paused
        await app.resume_queue()
        await job.result(4)


async def test_a_job_waits_for_a_worker_that_has_its_handler(app, other_app, calls):
    job = await declare_note(app, calls, max_attempts=1).enqueue("rare")
    async with other_app.worker() as lacking:
        await lacking.until_idle()
        assert (await job.info()).waiting_for == "a worker that has job:note"
        assert (await app.queue_stats()).unhandled == {"job:note": 1}
        async with app.worker():
            await job.result(10)
    assert (await job.info()).attempts == 1


async def test_queue_statistics_count_each_place(app, gates):
    work = app.job(gates.enter)
    await app.job(name="fails", max_attempts=1)(lambda: 1 / 0).enqueue()
    await work.with_options(delay=3600).enqueue("later")
    limited = work.with_options(concurrency_group="db", concurrency_limit=1)
    await limited.enqueue_many({"name": name} for name in range(3))
    async with app.worker(grace=0):
        await counted(app, "dead", 1)
        await counted(app, "parked", 2)
        assert (await app.queue_stats()).oldest_age is None
        await app.pause_queue()
        waiting = await work.with_options(priority="high").enqueue_many([{"name": "x"}] * 4)
        (stats,) = await app.list_queues()
        assert {each.id for each in await app.list_jobs()} == {job.id for job in waiting}
    assert stats.depth == {"urgent": 0, "high": 4, "normal": 0, "low": 0}
    assert (stats.running, stats.delayed, stats.parked, stats.dead) == (1, 1, 2, 1)
    assert 0 <= stats.oldest_age < 60
    with pytest.raises(InvalidValue, match="not indexed"):
        await app.list_jobs(status="completed")


async def test_handler_statistics_cover_the_chosen_minutes(h):
    @h.app.job(max_attempts=1)
    async def divide(by):
        await asyncio.sleep(0.01)
        return 1 / by

    await divide.enqueue_many({"by": by} for by in range(4))
    await h.drain()
    (stats,) = await h.app.handler_stats()
    assert (stats.handler, stats.completed, stats.failed) == ("divide", 3, 1)
    assert stats.error_rate == 0.25
    assert 9 <= stats.avg_ms <= stats.p95_ms
    await h.advance(600)
    assert await h.app.handler_stats(5) == []
    assert await h.app.handler_stats(15) == [stats]


async def test_a_worker_near_its_memory_limit_takes_nothing_until_it_has_room(app, calls):
    note, room = declare_note(app, calls), 100 * 2**20
    limit = int((psutil.Process().memory_info().rss + room / 2) / 0.9)
    ballast = b"x" * room
    job = await note.enqueue("waits")
    async with app.worker(max_memory=limit) as worker:
        await eventually(lambda: not worker.health().healthy)
        assert (await app.queue_stats()).pending == 1
        del ballast
        await job.result(10)
        assert worker.health().healthy


@pytest.mark.parametrize(
    ("limit_file", "statistics_file", "counter"),
    [
        ("memory.max", "memory.stat", "anon"),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
    ],
)
@pytest.mark.parametrize(
    ("limit", "used", "has_room"), [(1000, 800, True), (1000, 950, False), ("max", 950, True)]
)
def test_the_limit_defaults_to_the_containers(
    tmp_path, limit_file, statistics_file, counter, limit, used, has_room
):
    (tmp_path / "memory").mkdir()
    (tmp_path / limit_file).write_text(f"{limit}\n")
    (tmp_path / statistics_file).write_text(f"file 5000\n{counter} {used}\n")
    assert MemoryGate(None, tmp_path).has_room() is has_room
