"""Finding live jobs and dead letters."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from queuety_async import InvalidCursor, InvalidValue, Queuety, WrongStatus
from queuety_async.jobs import dead_letters
from queuety_async.jobs.control import control
from queuety_async.model import limits
from queuety_async.store.operations import job_lists
from tests.jobs.support import counted

ODD_NAME = 'say "a","b" \\ é'


class CardDeclined(Exception):
    pass


def declare(app, name, **options):
    @app.job(name=name, **options)
    async def work(n=0, padding=""):
        pass

    return work


def failing(app, name, **options):
    @app.job(name=name, max_attempts=1, **options)
    async def work(card: bool = False, message: str = "no"):
        raise (CardDeclined if card else ValueError)(message)

    return work


def ids(jobs):
    return [job.id for job in jobs]


async def walk(read, limit, each_page=None, **filters):
    found, cursor = [], None
    while True:
        page = await read(limit=limit, cursor=cursor, **filters)
        found += page
        if not (cursor := page.cursor):
            return found
        assert len(page) == limit
        if each_page:
            await each_page(page)


async def test_jobs_behind_many_actions_are_found(one_shard):
    async def act():
        pass

    machine = one_shard.machine("m").state("a").action(act)
    await asyncio.gather(*(machine.dispatch() for _ in range(1200)))
    job = await declare(one_shard, "work").enqueue()
    page = await one_shard.list_jobs(limit=1)
    assert (ids(page), page.cursor) == ([job.id], None)


@pytest.mark.parametrize("limit", [1, 7, 60, 10_000])
async def test_pages_go_by_priority_and_then_age_across_shards_and_queues(app, limit):
    made = [
        await declare(app, f"{priority}-{queue}", queue=queue, priority=priority).enqueue_many(
            [{}] * 10
        )
        for priority in ("low", "urgent", "normal")
        for queue in "ab"
    ]
    found = await walk(app.list_jobs, limit)
    assert sorted(ids(found)) == sorted(job.id for some in made for job in some)
    order = [(-job.priority, job.created_at) for job in found]
    assert order == sorted(order)
    assert {job.queue for job in await walk(app.list_jobs, limit, queue="b")} == {"b"}


@pytest.mark.parametrize("status", ["pending", "delayed", "parked"])
async def test_a_handler_is_found_among_others_while_the_listed_are_cancelled(app, status):
    at = datetime.now(UTC) + timedelta(hours=1)
    options = {"delayed": {"at": at}, "parked": {"concurrency_group": "shut"}}.get(status, {})
    common, rare = (declare(app, name).with_options(**options) for name in ("common", ODD_NAME))
    wanted = []
    for _ in range(3):
        await common.enqueue_many([{}] * 400)
        wanted += [await rare.enqueue() for _ in range(5)]
    if status == "parked":
        await app.set_budget(group="shut", concurrency=1)
        hold = app.job(name="hold", priority="urgent", **options)(asyncio.Event().wait)
        await app.pause_queue()
        async with app.worker(grace=0):
            await hold.with_options(queue="first").enqueue()
            await counted(app, "running", 1, "first")
            await app.resume_queue()
            await counted(app, "parked", 1215)
            await app.pause_queue()
            assert "'shut'" in (await app.list_jobs(status=status))[0].waiting_for
            await check_walks(app, status, wanted)
    else:
        await check_walks(app, status, wanted)


async def check_walks(app, status, wanted):
    async def cancel(page):
        await asyncio.gather(*map(app.cancel_job, ids(page)))

    assert len(set(ids(await walk(app.list_jobs, 500, status=status)))) == 1215
    assert await app.list_jobs("elsewhere", status=status) == []
    found = await walk(app.list_jobs, 4, cancel, status=status, handler=ODD_NAME)
    assert sorted(ids(found)) == sorted(ids(wanted))


async def test_delayed_jobs_come_soonest_first_past_the_timers_of_ended_ones(h):
    work = declare(h.app, "work")
    await work.enqueue_many([{}] * 600)
    await h.drain()
    delays = [7200, 60, 9000, 600]
    for delay in delays:
        await work.with_options(delay=delay).enqueue(delay)
    found = await walk(h.app.list_jobs, 1, status="delayed")
    assert [job.arguments["n"] for job in found] == sorted(delays)
    assert {(job.status, job.waiting_for) for job in found} == {("pending", "its set time")}
    assert await h.app.list_jobs() == []


async def test_running_jobs_come_in_pages(app, gates):
    made = await app.job(gates.enter).enqueue_many({"name": n} for n in range(9))
    async with app.worker(concurrency=9, grace=0):
        await gates.hold(*range(9))
        assert sorted(ids(await walk(app.list_jobs, 2, status="processing"))) == sorted(ids(made))
        assert await app.list_jobs() == []


async def test_one_call_reads_few_large_jobs_or_timers(one_shard, server):
    work, shard = declare(one_shard, "work"), one_shard._runtime.store.shards[0]
    made = await work.enqueue_many([{"padding": "x" * (limits.REPLY_BYTES // 2)}] * 5)
    assert len(await shard.call(job_lists._LABELS, (ids(made),))) == 2
    assert ids(await one_shard.list_jobs(handler="work")) == ids(made)
    expiries = {f"jobs\n{n:014000}": n for n in range(200)}
    server.client.zadd(shard.keys.fixed("job_timers"), expiries)
    stretch = await job_lists._read_sorted(shard, "job_timers", None, None, 200)
    assert stretch.reached[0] == limits.REPLY_BYTES // 14_005
    later = await work.with_options(delay=60).enqueue()
    assert ids(await one_shard.list_jobs(status="delayed")) == [later.id]


async def test_dead_letters_by_handler_and_error_class(h):
    app, charge, other = h.app, failing(h.app, "charge", queue="pay"), failing(h.app, ODD_NAME)
    declined = await charge.enqueue_many([{"card": True}] * 3)
    await h.drain()
    await charge.enqueue_many([{"message": '","class":"CardDeclined'}] * 2)
    await other.enqueue_many([{}] * 600 + [{"card": True}])
    await h.drain()
    groups = await app.dead_letter_counts()
    assert [(g.queue, g.handler, g.error_class, g.count) for g in groups] == [
        ("default", ODD_NAME, "ValueError", 600),
        ("pay", "charge", "CardDeclined", 3),
        ("pay", "charge", "ValueError", 2),
        ("default", ODD_NAME, "CardDeclined", 1),
    ]
    both = {"handler": "charge", "error_class": "CardDeclined"}
    found = await walk(app.dead_letters, 2, **both)
    assert sorted(ids(found)) == sorted(ids(declined))
    assert groups[1].latest_at == found[0].updated_at
    assert len(await app.list_jobs(status="buried", handler="charge")) == 5
    assert await app.retry_dead_letters(**both) == 3
    assert await app.purge_dead_letters(error_class="ValueError") == 602
    assert [group.count for group in await app.dead_letter_counts()] == [1]


async def test_until_takes_exactly_those_that_were_shown(ordered):
    app, work = ordered.app, failing(ordered.app, "work")
    await work.enqueue_many([{}] * 20)
    await ordered.drain()
    listed = await app.dead_letters()
    for place, job in enumerate(listed):
        assert ids(await walk(app.dead_letters, 7, until=job.updated_at)) == ids(listed[place:])
    again, late = listed[-1], await work.enqueue()
    await app.retry_job(again.id)
    await ordered.drain()
    assert (await app.dead_letter_counts(until=listed[0].updated_at))[0].count == 19
    assert await app.purge_dead_letters(until=listed[0].updated_at) == 19
    assert set(ids(await app.dead_letters())) == {again.id, late.id}
    assert await app.dead_letters(until=datetime.min.replace(tzinfo=UTC)) == []
    assert len(await app.dead_letters(until=datetime.max.replace(tzinfo=UTC))) == 2


async def test_a_purge_spares_a_job_that_died_again_after_it_was_chosen(h, monkeypatch):
    job = await failing(h.app, "work").enqueue()
    await h.drain()

    async def overtaken(*arguments):
        await h.app.retry_job(job.id)
        await h.drain()
        with pytest.raises(WrongStatus) as refused:
            await control(*arguments)
        raise refused.value

    monkeypatch.setattr(dead_letters, "control", overtaken)
    assert await h.app.purge_dead_letters() == 0
    assert ids(await h.app.dead_letters()) == [job.id]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"handler": "chagre"}, "Did you mean 'charge'"),
        ({"handler": "unheard of"}, "declares no job 'unheard of'"),
        ({"handler": ""}, "handler must be a non-empty string"),
        ({"error_class": "CardDecline"}, "Did you mean 'CardDeclined'"),
        ({"error_class": "billing.errors.CardDeclined"}, "Did you mean 'CardDeclined'"),
        ({"error_class": ValueError}, "error_class must be a non-empty string"),
        ({"until": datetime.fromisoformat("2030-01-01")}, "2030-01-01T00.* no time zone"),
        ({"until": "yesterday"}, "must be a datetime"),
    ],
)
async def test_a_wrong_filter_is_named(h, filters, message):
    app = h.app
    await failing(app, "charge").enqueue(card=True)
    await h.drain()
    calls = app.dead_letters, app.dead_letter_counts, app.retry_dead_letters, app.purge_dead_letters
    for call in calls:
        with pytest.raises(InvalidValue, match=message):
            await call(**filters)
    assert len(await app.dead_letters()) == 1


async def test_a_name_with_no_jobs_is_not_a_mistake(h, server, namespace):
    await failing(h.app, "charge").enqueue()
    declare(h.app, "charge2")
    await h.drain()
    for filters in ({"handler": "charge2"}, {"error_class": "KeyError"}, {"error_class": "Gone"}):
        assert await h.app.dead_letters(**filters) == []
    async with Queuety(server.url, namespace=namespace) as without_code:
        assert await without_code.dead_letters(handler="refund") == []
        assert len(await without_code.dead_letters(handler="charge")) == 1


async def test_a_wrong_status_handler_or_cursor_of_live_jobs_is_named(app):
    await declare(app, "charge").enqueue_many([{}] * 2)
    with pytest.raises(InvalidValue, match=r"'delayed', 'parked'.* not 'delaid'"):
        await app.list_jobs(status="delaid")
    with pytest.raises(InvalidValue, match="Did you mean 'charge'"):
        await app.list_jobs(handler="chagre")
    for cursor in ((await app.list_jobs(limit=1)).cursor, "", "é", "AAAA", 3):
        with pytest.raises(InvalidCursor):
            await app.list_jobs(status="delayed", cursor=cursor)
        with pytest.raises(InvalidCursor):
            await app.dead_letters(cursor=cursor, until=datetime.now(UTC))
