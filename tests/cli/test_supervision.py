"""The worker command, with no option but a short lease, recovers from handlers that hang."""

import psutil
import pytest

from queuety_async import JobFailed
from queuety_async.cli.workers import pool
from queuety_async.store.operations import tasks
from queuety_async.worker.memory import MemoryGate
from tests.cli import hangs
from tests.support.waiting import eventually

COMMAND = ("worker", "tests.cli.hangs:app", "--lease", 1, "--grace", 0)


def stand_in(app, job):
    return app.job(name=job.name)(job._handler.source)


@pytest.mark.parametrize(
    ("job", "starts"),
    [
        (hangs.regex_in_a_thread, 1),
        (hangs.stuck_thread, 1),
        (hangs.blocked_loop, 1),
        (hangs.deaf, 1),
        # Nothing shows which handler holds the lock, until the suspects run one at a time.
        (hangs.sleep_in_c, 2),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
async def test_only_the_handler_that_hangs_is_charged(app, start, tmp_path, job, starts):
    worker = start(*COMMAND)
    beside = await stand_in(app, hangs.bystander).enqueue(str(tmp_path))
    await eventually((tmp_path / "beside").exists, 60)
    guilty = await stand_in(app, job).enqueue(str(tmp_path))
    await eventually(lambda: len(worker.lines("worker_started")) > 1, 60)
    (tmp_path / "release").touch()
    with pytest.raises(JobFailed, match=r"attempt 1: TimeoutError"):
        await guilty.result(timeout=60)
    await beside.result(timeout=60)
    assert (await beside.info()).attempts == 1
    assert (tmp_path / "hung").read_text() == "x" * starts
    worker.process.terminate()
    assert worker.ended() == 0


async def test_a_suspect_is_not_charged_for_new_work_that_hangs_in_its_turn(app, start, tmp_path):
    worker, folder = start(*COMMAND), str(tmp_path)
    beside = await stand_in(app, hangs.bystander).enqueue(folder)
    await eventually((tmp_path / "beside").exists, 60)
    hang = stand_in(app, hangs.sleep_in_c)
    guilty = [await hang.enqueue(folder)]
    await eventually(lambda: (tmp_path / "beside").read_text() == "xx", 60)
    guilty.append(await hang.enqueue(folder))
    await eventually(lambda: len(worker.lines("worker_process_hung")) > 1, 60)
    (tmp_path / "release").touch()
    await beside.result(timeout=60)
    for each in guilty:
        with pytest.raises(JobFailed, match=r"attempt 1: TimeoutError"):
            await each.result(timeout=60)


async def test_a_hang_just_after_a_new_lease_is_a_timeout(app, start, tmp_path):
    worker = start(*COMMAND)
    await eventually(lambda: worker.lines("worker_started"), 60)
    (lease,) = await app.list_workers()
    process = psutil.Process(lease.pid)
    process.suspend()
    for shard in app._runtime.store.shards:
        await tasks.give_up_lease(shard, lease.id)
    guilty = await stand_in(app, hangs.blocked_loop).enqueue(str(tmp_path))
    process.resume()
    with pytest.raises(JobFailed, match=r"attempt 1: TimeoutError"):
        await guilty.result(timeout=60)
    assert worker.lines("lease_lost")


@pytest.mark.parametrize("job", [hangs.long_call_in_c, hangs.starving], ids=lambda job: job.name)
async def test_a_handler_within_its_timeout_keeps_the_lease(app, start, tmp_path, job):
    worker = start(*COMMAND, "--processes", 2)
    await eventually(lambda: len(worker.lines("worker_started")) == 2, 60)
    await (await stand_in(app, job).enqueue(str(tmp_path))).result(timeout=20)
    assert (tmp_path / "long").read_text() == "x"
    assert worker.lines("lease_lost") == worker.lines("worker_process_hung") == []


async def test_a_job_can_use_multiprocessing(app, start):
    start(*COMMAND)
    job = stand_in(app, hangs.forks)
    results = [await (await job.enqueue()).result(timeout=30) for _ in range(15)]
    assert results == [[results[0][0], 10]] * 15


async def test_a_pool_grows_with_the_backlog_and_shrinks_after_it(app, spawn, tmp_path):
    program = (
        "from queuety_async.cli import worker; from queuety_async.cli.workers import pool;"
        "pool.SHRINK_AFTER_SECONDS = 0.2; worker.main()"
    )
    spawn("-c", program, "tests.cli.hangs:app", "--processes", "1:3", "--concurrency", 2)

    async def has(count, running):
        workers, stats = await app.list_workers(), await app.queue_stats()
        return (len(workers), stats.running) == (count, running)

    await eventually(lambda: has(1, 0), 60)
    await stand_in(app, hangs.bystander).enqueue_many([{"folder": str(tmp_path)}] * 20)
    await eventually(lambda: has(3, 6), 60)
    (tmp_path / "release").touch()
    await eventually(lambda: has(1, 0), 60)
    assert (tmp_path / "beside").read_text() == "x" * 20


def test_a_pool_waits_before_it_shrinks():
    sizing = pool.Pool(pool.Range(2, 8), concurrency=10)
    assert [sizing.change(4, backlog) for backlog in (0, 41, 10**6)] == [0, 1, 4]


@pytest.mark.parametrize("text", ["0", "8:2", "two", "2:", "1:2:3"])
def test_a_bad_count_of_processes_is_refused(cli, text):
    assert "--processes" in cli("worker", "any:app", "--processes", text, code=2).stderr


@pytest.mark.parametrize(("current", "room"), [("950", False), ("100", True), (None, False)])
def test_a_cgroup_with_a_limit_and_no_statistics(tmp_path, current, room):
    (tmp_path / "memory.max").write_text("1000\n")
    if current:
        (tmp_path / "memory.current").write_text(current)
    assert MemoryGate(None, tmp_path).has_room() == room
