"""How long a job may wait to start, how long its key holds, and what a cancelled one keeps."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from queuety_async import DefinitionError, JobCancelled, Permanent
from queuety_async.store.operations import upkeep
from tests.jobs.support import stored_keys
from tests.support.waiting import eventually

JOB_KEYS = {"jobs", "job_states", "job_keys", "job_timers", "index", "counts"}


@pytest.fixture
def work(h):
    @h.app.job(backoff=600)
    async def work(ctx, fail: str = "") -> int:
        await ctx.progress(ctx.attempt)
        if fail and ctx.attempt == 1:
            raise Permanent(fail) if fail == "for good" else ConnectionError
        return ctx.attempt

    return work


@pytest.fixture
def nothing_is_left(h, server, namespace):
    async def check():
        await h.advance(timedelta(days=2))
        left = stored_keys(server, namespace)
        assert not left & JOB_KEYS and not any(key.startswith("s:") for key in left)

    return check


@pytest.mark.parametrize(("seconds", "options"), [(86_400, {}), (60, {"idempotent_for": 60})])
async def test_an_idempotency_key_outlasts_its_job(h, work, nothing_is_left, seconds, options):
    keyed = work.with_options(idempotency_key="invoice-7", **options)
    (first,) = set(await asyncio.gather(*(keyed.enqueue() for _ in range(5))))
    await h.advance(seconds - 20)
    assert await keyed.enqueue() == first
    assert await first.result(0) == 1
    await h.advance(40)
    assert await keyed.enqueue() != first
    assert bool(await h.app.job_status(first.id)) == (seconds < 3600)
    await nothing_is_left()


async def test_a_dead_letter_holds_its_idempotency_key_until_it_is_purged(h, work):
    retried, purged = (work.with_options(idempotency_key=key) for key in "ab")
    jobs = [await each.enqueue("for good") for each in (retried, purged)]
    await h.advance(timedelta(days=3))
    assert [await retried.enqueue(), await purged.enqueue()] == jobs
    await h.app.retry_job(jobs[0].id)
    await h.app.purge_job(jobs[1].id)
    assert await (await retried.enqueue()).result(10) == 2
    assert await purged.enqueue() != jobs[1]


@pytest.mark.parametrize("more", [{}, {"unique": True}, {"ordered_by": "all"}])
async def test_a_job_that_has_not_started_in_time_is_cancelled(h, work, nothing_is_left, more):
    await h.app.pause_queue()
    hasty = await work.with_options(expires=60, **more).enqueue()
    patient = await work.with_options(expires=h.now + timedelta(hours=1), **more).enqueue("once")
    await h.advance(61)
    with pytest.raises(JobCancelled, match="expired before it could start"):
        await hasty.result(0)
    info = await hasty.info()
    assert (info.status, info.attempts, info.error["class"]) == ("cancelled", 0, "Expired")
    assert (await h.app.queue_stats()).pending == 1
    await h.app.resume_queue()
    await h.advance(601)
    assert await patient.result(0) == 2
    await nothing_is_left()


async def test_a_job_that_has_started_does_not_expire(h, work):
    job = await work.with_options(expires=60).enqueue("once")
    await h.advance(601)
    assert await job.result(0) == 2


async def test_an_expired_job_does_not_start_before_its_timer_has_fired(app, monkeypatch):
    monkeypatch.setattr(upkeep, "fire_for_jobs", lambda *_: asyncio.sleep(0.05))
    job = app.job(name="late", expires=3600)(lambda: None)
    late = await job.with_options(expires=datetime(2020, 1, 1, tzinfo=UTC)).enqueue()
    async with app.worker():
        with pytest.raises(JobCancelled, match="expired"):
            await late.result(10)
        await (await job.enqueue()).result(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expires": 5, "delay": 5}, "expires before it is due"),
        ({"expires": 0}, "expires of job 'work'"),
        ({"idempotency_key": "k", "unique": True}, "cannot have idempotency_key and unique"),
        ({"idempotent_for": 5}, "goes with an idempotency_key"),
    ],
)
async def test_options_that_contradict_are_refused(h, work, options, message):
    with pytest.raises(DefinitionError, match=message):
        work.with_options(**options)
    with pytest.raises(DefinitionError, match="use with_options"):
        h.app.job(name="other", idempotency_key="k")(lambda: None)


@pytest.mark.parametrize("ending", ["hangs", "returns"])
async def test_a_cancelled_job_keeps_its_attempts_progress_and_logs(app, ending):
    at_cancel = []

    @app.job(backoff=0)
    async def export(ctx) -> str:
        ctx.log.info("exporting", attempt=ctx.attempt)
        await ctx.progress({"rows": ctx.attempt})
        if ctx.attempt == 1:
            raise ConnectionError
        at_cancel.extend(await asyncio.shield(cancel(ctx.run_id)))
        return await asyncio.Future() if ending == "hangs" else "dropped"

    async def cancel(job_id):
        await app.cancel_job(job_id)
        info = await app.job_status(job_id)
        return info.attempts, info.progress

    async def logged():
        info = await job.info()
        return [line["attempt"] for line in info.logs] == [2] and info

    async with app.worker():
        job = await export.enqueue()
        info = await eventually(logged)
    assert (info.status, info.attempts, info.result) == ("cancelled", 2, None)
    assert info.progress == {"rows": 2}
    assert at_cancel in ([], [2, {"rows": 2}])
