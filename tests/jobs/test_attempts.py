"""Retries, timeouts, cancelling, progress, middleware and dead letters."""

import asyncio
import itertools

import pytest

from queuety_async import JobCancelled, JobFailed, JobStatus, Permanent, WrongStatus
from tests.jobs.support import counted, stored_keys
from tests.support.waiting import eventually

HOUR = 3600


@pytest.mark.parametrize(
    ("backoff", "pauses"),
    [
        (None, [1, 2, 4]),
        ("linear", [1, 2, 3]),
        ("fixed", [1, 1, 1]),
        (30, [30, 30, 30]),
        ([5, 60], [5, 60, 60]),
    ],
)
async def test_retries_follow_the_chosen_backoff(h, backoff, pauses):
    @h.app.job(max_attempts=4, backoff=backoff)
    async def fails():
        raise RuntimeError("no luck")

    job = await fails.enqueue()
    await h.drain()
    for pause in pauses:
        info = await job.info()
        assert (info.waiting_for, info.error_message) == ("its retry", "no luck")
        assert pause <= (info.run_at - info.updated_at).total_seconds() <= pause * 1.25
        await h.advance(max(0, (info.run_at - h.now).total_seconds()) + 0.002)
    with pytest.raises(JobFailed, match="attempt 4: RuntimeError: no luck"):
        await job.result()


@pytest.mark.parametrize("outcome", [Permanent("bad card"), "not a number", float("nan")])
async def test_permanent_errors_and_wrong_results_skip_the_retries(h, outcome):
    @h.app.job
    async def charge() -> float:
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    job = await charge.enqueue()
    with pytest.raises(JobFailed, match="attempt 1"):
        await job.result(10)


async def test_a_timeout_fails_the_attempt_and_the_next_can_succeed(h):
    @h.app.job(timeout=0.05, backoff=0)
    async def hangs_once(ctx):
        if ctx.attempt == 1:
            await asyncio.Event().wait()
        return ctx.attempt

    assert await (await hangs_once.enqueue()).result(10) == 2


@pytest.mark.parametrize("options", [{}, {"delay": HOUR}, {"unique": True}])
async def test_a_cancelled_job_leaves_its_queue_and_never_runs(h, options):
    calls = []
    job = await h.app.job(name="note")(lambda: calls.append(1)).with_options(**options).enqueue()
    await job.cancel()
    stats = await h.app.queue_stats()
    assert (stats.pending, stats.delayed) == (0, 0)
    with pytest.raises(JobCancelled):
        await job.result()
    with pytest.raises(WrongStatus, match="is cancelled"):
        await job.cancel()
    await h.advance(2 * HOUR)
    assert calls == []


async def test_another_process_cancels_a_running_job(app, other_app, gates):
    job = await app.job(gates.enter).enqueue("only")
    async with app.worker():
        await gates.hold("only")
        waiting = asyncio.ensure_future(job.result(10))
        await other_app.cancel_job(job.id)
        await gates.hold()
        with pytest.raises(JobCancelled):
            await waiting
        await counted(app, "running", 0)
    assert gates.started == ["only"]


async def test_progress_shows_while_a_job_runs_and_stays(app, gates, server, namespace):
    @app.job
    async def export(ctx):
        await ctx.progress({"rows": 10})
        ctx.log.info("halfway", rows=10)
        await gates.enter("export")

    async with app.worker():
        job = await export.enqueue()
        await gates.hold("export")
        info = await job.info()
        assert (info.status, info.progress) == (JobStatus.PROCESSING, {"rows": 10})
        assert [each.id for each in await app.list_jobs(status="processing")] == [job.id]
        gates.open_all()
        await job.result(10)
    info = await job.info()
    assert (info.progress, len(info.logs)) == ({"rows": 10}, 1)
    assert f"s:{job.id}" not in stored_keys(server, namespace)


async def test_once_is_remembered_across_attempts(h):
    numbers = itertools.count()

    @h.app.job(backoff=0)
    async def pays(ctx):
        receipt = await ctx.once("charge", next, numbers)
        assert ctx.attempt == 3
        return receipt

    assert await (await pays.enqueue()).result(10) == 0


async def test_middleware_wraps_every_handler_in_order(h, declare):
    seen = []

    def hook(name):
        async def around(ctx, call_next):
            seen.append(f"{name} {ctx.handler} {ctx.attempt}")
            try:
                return await call_next()
            finally:
                seen.append(f"{name} ended")

        return around

    async def body(ctx, values):
        seen.append("body")

    h.app.middleware(hook("outer"))
    h.app.middleware(hook("inner"))
    await declare(h.app, body)("only")
    await h.drain()
    assert seen == ["outer work0 1", "inner work0 1", "body", "inner ended", "outer ended"]


async def test_an_error_in_middleware_fails_the_attempt(h):
    @h.app.middleware
    async def refuse(ctx, call_next):
        raise Permanent("not allowed")

    job = await h.app.job(name="idle")(lambda: None).enqueue()
    with pytest.raises(JobFailed, match="not allowed"):
        await job.result(10)


@pytest.fixture
def broken():
    return {"is": True}


@pytest.fixture
def flaky(h, broken):
    @h.app.job(max_attempts=2, backoff=0)
    async def flaky(ctx, number: int):
        if broken["is"]:
            raise RuntimeError(f"broken {number}")
        return ctx.attempt

    return flaky


async def test_dead_letters_are_listed_latest_first_in_pages_and_never_expire(h, flaky):
    for number in range(5):
        await flaky.with_options(queue="ab"[number % 2]).enqueue(number)
        await h.drain()
    await h.advance(1000 * HOUR)
    first = await h.app.dead_letters(limit=3)
    rest = await h.app.dead_letters(limit=3, cursor=first.cursor)
    assert [each.arguments["number"] for each in (*first, *rest)] == [4, 3, 2, 1, 0]
    assert rest.cursor is None
    assert [each.error_message for each in await h.app.dead_letters("b")] == [
        "broken 3",
        "broken 1",
    ]
    assert "RuntimeError" in first[0].error["trace"]


async def test_a_retried_dead_letter_has_all_its_attempts_again(h, flaky, broken):
    job = await flaky.enqueue(1)
    await h.drain()
    await h.app.retry_job(job.id)
    await h.drain()
    assert (await job.info()).attempts == 4
    broken["is"] = False
    assert await h.app.retry_dead_letters() == 1
    assert await job.result(10) == 5
    assert await h.app.dead_letters() == []
    for refused in (h.app.retry_job, h.app.purge_job):
        with pytest.raises(WrongStatus, match="only a dead letter"):
            await refused(job.id)


async def test_purging_takes_only_old_dead_letters_and_leaves_nothing(h, flaky, server, namespace):
    await flaky.enqueue_many({"number": number} for number in range(520))
    await h.advance(2 * HOUR)
    recent = await flaky.enqueue(0)
    await h.drain()
    assert await h.app.purge_dead_letters("other") == 0
    assert await h.app.purge_dead_letters(older_than=HOUR) == 520
    await h.app.purge_job(recent.id)
    assert not stored_keys(server, namespace) & {"jobs", "job_states", "index", "counts"}


@pytest.mark.parametrize(
    "damage",
    [b"\xff\xfe", b"1-0\n{not json", b'1-0\n["echo"]', b'1-0\n["echo","default",1,{"number":"x"}]'],
)
async def test_an_undecodable_job_is_a_dead_letter_and_spares_its_batch(ordered, server, damage):
    app = ordered.app

    @app.job
    async def echo(number: int):
        return number

    jobs = await echo.enqueue_many({"number": number} for number in range(3))
    server.client.hset(app._runtime.store.shards[0].keys.fixed("jobs"), jobs[1].id, damage)
    await ordered.drain()
    assert [await jobs[0].result(), await jobs[2].result()] == [0, 2]
    (dead,) = await app.dead_letters("default")
    assert (dead.id, dead.error["class"]) == (jobs[1].id, "InvalidValue")
    assert await app.purge_dead_letters() == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"t": b"\xff"},
        {"t": "no/such"},
        {"other": "x"},
        {"t": "x", "h": "junk"},
        {"t": "x", "h": b"\xff"},
    ],
)
async def test_a_foreign_stream_entry_is_dropped_and_spares_its_batch(ordered, server, fields):
    app = ordered.app
    echo = app.job(name="echo")(lambda number: number)
    await echo.enqueue(1)
    keys = app._runtime.store.shards[0].keys
    server.client.xadd(keys.named("lane", "1default"), fields)
    last = await echo.enqueue(2)
    assert await last.result(10) == 2
    await eventually(lambda: server.client.xlen(keys.named("lane", "1default")) == 0)
    await ordered.drain()
    assert server.client.hlen(keys.fixed("job_states")) == 2
