"""Lost replies, cut and silent connections, and a server that forgets."""

import asyncio
import os
import random
import signal

import pytest

from queuety_async import OutcomeUnknown, StoreUnavailable
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    "operation",
    [
        *("start_run", "send_event", "enqueue_jobs", "claim", "acquire", "release"),
        *("complete_action", "complete_jobs", "heartbeat", "relay_effect"),
    ],
)
async def test_a_lost_reply_has_one_effect_and_strands_nothing(proxy, subject_at, operation):
    subject = subject_at(proxy.url, shards=2)
    subject.release()
    proxy.lose_replies_to(operation)
    async with subject.app as app, app.worker() as worker:
        errand, ledger = await subject.start_errand()
        assert (await app.machine_wait(errand, timeout=20)).state["by"] == [os.getpid()]
        await eventually(lambda: subject.entries(ledger))
        await app.machine_event(ledger, "add", {"by": "test"})
        job = await subject.note.enqueue(label="job")
        assert await job.result(timeout=20) == 1
        await worker.until_idle()
        assert await subject.entries(ledger) == [{"by": os.getpid()}, {"by": "test"}]
        assert len(await app.list_machines()) == 2
        assert len(subject.starts("job")) == len(subject.starts("errand")) == 1
        assert (await app.budget_usage(group="errands")).running == 0
        stats = await app.queue_stats()
        assert stats.pending == stats.running == 0
    assert proxy.lost_replies


async def test_a_call_that_is_never_confirmed_raises_outcome_unknown(proxy, subject_at):
    subject = subject_at(proxy.url, call_timeout=0.3)
    async with subject.app as app:
        ledger = await subject.ledger.dispatch()
        proxy.replies_to_lose = 1000
        with pytest.raises(OutcomeUnknown, match="event_id"):
            await app.machine_event(ledger, "add", {"n": 1}, event_id="one")
        proxy.replies_to_lose = 0
        receipt = await app.machine_event(ledger, "add", {"n": 1}, event_id="one")
        assert receipt.outcome == "duplicate"
        assert await subject.entries(ledger) == [{"n": 1}]


async def test_a_call_that_never_reached_redis_says_that_nothing_changed(server, subject_at):
    subject = subject_at(server.url, call_timeout=0.2)
    async with subject.app as app:
        server.kill()
        with pytest.raises(StoreUnavailable, match="Nothing changed"):
            await subject.note.enqueue(label="lost")
        server.start()
        assert (await app.queue_stats()).pending == 0


async def test_work_after_redis_closed_the_idle_connections_runs_without_error(
    server, subject, logged
):
    async with subject.app.worker():
        server.client.config_set("timeout", 1)
        await eventually(lambda: len(server.client.client_list(_type="normal")) == 1)
        job = await subject.note.enqueue(label="job")
        assert await job.result(timeout=20) == 1
    assert logged("redis_unreachable") == logged("lease_lost") == []


async def test_script_flush_under_load_applies_nothing_twice(server, subject):
    app, ledger = subject.app, await subject.ledger.dispatch()

    async def send(first):
        for number in range(first, 400, 8):
            await app.machine_event(ledger, "add", {"n": number})
            await (await subject.note.enqueue(label="job")).result(timeout=20)
            if number % 25 == 0:
                server.client.script_flush()

    async with app.worker():
        await asyncio.gather(*map(send, range(8)))
    assert sorted(entry["n"] for entry in await subject.entries(ledger)) == list(range(400))
    assert len(subject.starts("job")) == 400


async def test_after_an_empty_restart_new_work_runs_and_the_loss_is_logged(
    server, proxy, subject, subject_at, logged
):
    subject.release()
    async with subject_at(proxy.url).app.worker() as worker:
        errand, _ = await subject.start_errand()
        await subject.app.machine_wait(errand, timeout=20)
        proxy.silent = True
        server.kill()
        server.start()
        errand, ledger = await subject.start_errand()
        proxy.silent = False
        proxy.reset()
        await subject.app.machine_wait(errand, timeout=20)
        assert await eventually(lambda: subject.entries(ledger)) == [{"by": os.getpid()}]
        assert len(logged("redis_lost_acknowledged_writes")) == 2
        await worker.until_idle()
        server.client.config_resetstat()
        await asyncio.sleep(0.5)
        assert server.client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"] < 20


async def test_work_resumes_after_resets_and_silence_and_health_shows_the_outage(
    proxy, subject, subject_at, short_silence
):
    app = subject_at(proxy.url).app
    async with app.worker(lease=1) as worker:
        for _ in range(2):
            proxy.reset()
            await (await subject.note.enqueue(label="early")).result(timeout=20)
        await eventually(lambda: worker.health().healthy)
        job = await subject.note.with_options(delay=0.5).enqueue(label="late")
        waiting = asyncio.create_task(app.get_job(job.id).result(timeout=25))
        proxy.silent = True
        await eventually(lambda: "no heartbeat" in str(worker.health().problems))
        proxy.silent = False
        assert await waiting == 1
        await eventually(lambda: worker.health().healthy)
    assert (len(subject.starts("early")), len(subject.starts("late"))) == (2, 1)


async def test_an_outage_longer_than_the_lease_costs_no_worker_its_work(
    server, subject, subject_at, short_silence, logged
):
    async with subject.app.worker(lease=1), subject_at(server.url).app.worker(lease=1) as other:
        job = await subject.held.enqueue(label="job")
        await eventually(lambda: subject.starts("job"))
        server.process.send_signal(signal.SIGSTOP)
        await eventually(lambda: len(logged("redis_unreachable")) == 2)
        server.process.send_signal(signal.SIGCONT)
        await eventually(lambda: other.health().healthy)
        subject.release()
        assert await job.result(timeout=20) == 1
    assert logged("lease_lost") == []


async def test_cancelled_calls_never_get_anothers_reply(subject):
    app, chance = subject.app, random.Random(7)
    machines = [await subject.ledger.dispatch({"n": number}) for number in range(50)]

    async def read(number):
        return number, (await app.machine_status(machines[number])).state["n"]

    async def read_and_cancel(number):
        task = asyncio.create_task(read(number % 50))
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(0)
        task.cancel()
        return await asyncio.gather(task, read(number * 7 % 50), return_exceptions=True)

    results = []
    for first in range(0, 1000, 20):
        for pair in await asyncio.gather(*map(read_and_cancel, range(first, first + 20))):
            results += pair
    answered = [each for each in results if not isinstance(each, asyncio.CancelledError)]
    assert 1000 <= len(answered) < 2000
    assert all(asked == told for asked, told in answered)


async def test_shutdown_ends_and_leaves_no_task_while_redis_is_silent(
    proxy, subject_at, monkeypatch
):
    monkeypatch.setattr("queuety_async.worker.worker._HAND_BACK_SECONDS", 0.2)
    monkeypatch.setattr("queuety_async.store.store._CLOSING_SECONDS", 0.2)
    subject, before = subject_at(proxy.url), asyncio.all_tasks()
    async with asyncio.timeout(30), subject.app.worker(grace=0):
        await subject.held.enqueue(label="job")
        await eventually(lambda: subject.starts("job"))
        proxy.silent = True
        unanswered = asyncio.create_task(subject.note.enqueue(label="unanswered"))
    with pytest.raises((OutcomeUnknown, StoreUnavailable)):
        await unanswered
    await eventually(lambda: asyncio.all_tasks() <= before)
