from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from queuety_async import DefinitionError
from queuety_async.jobs.cron import Cron

HOUR = 3600
NEW_YORK = ZoneInfo("America/New_York")
SPRING, AUTUMN = datetime(2099, 3, 7, tzinfo=NEW_YORK), datetime(2099, 10, 31, tzinfo=NEW_YORK)


@pytest.fixture
def ticks():
    return []


@pytest.fixture
def tick(h, ticks):
    @h.app.job
    async def tick(label: str = ""):
        ticks.append(h.now)

    return tick


@pytest.mark.parametrize("eve", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize("line", ["0 * * * *", "30 1 * * *", "30 2 * * *"])
async def test_cron_fires_each_real_hour_or_day_once_across_a_clock_change(
    h, tick, ticks, eve, line
):
    end = eve + timedelta(days=3)
    assert eve.utcoffset() != end.utcoffset()
    await h.advance((eve - h.now) / 2)
    await h.advance(eve - h.now + timedelta(minutes=1))
    h.app.schedule(tick, cron=line, tz="America/New_York")
    await h.advance(end - h.now + timedelta(minutes=1))
    if line == "0 * * * *":
        assert len(ticks) == (71 if eve is SPRING else 73)
        assert {round((b - a).total_seconds() / 60) for a, b in pairwise(ticks)} == {60}
    else:
        days = [(eve + timedelta(days=number)).date() for number in range(3)]
        assert [at.astimezone(NEW_YORK).date() for at in ticks] == days


def test_a_worker_that_starts_in_the_repeated_hour_does_not_fire_again():
    second_pass = datetime(2099, 11, 1, 1, 10, fold=1, tzinfo=NEW_YORK)
    due_ms = Cron("30 1 * * *", NEW_YORK).next_after(int(second_pass.timestamp() * 1000), 0)
    assert datetime.fromtimestamp(due_ms / 1000, UTC) == datetime(2099, 11, 2, 6, 30, tzinfo=UTC)


async def test_every_keeps_its_beat_and_is_listed(h, tick, ticks):
    h.app.schedule(tick, {"label": "x"}, every=HOUR)
    await h.advance(3.5 * HOUR)
    (listed,) = await h.app.list_schedules()
    assert len(ticks) == 3
    assert round((listed.next_run_at - ticks[0]).total_seconds() / 60) == 180
    assert (await h.app.job_status(listed.last_id)).arguments == {"label": "x"}


@pytest.fixture(params=["job", "machine"])
def slow(request, h):
    """Something to schedule that stays live for 2.5 hours. Gives it, and its end times."""
    ended = []

    @h.app.job
    async def record():
        ended.append(h.now)

    if request.param == "job":
        return record.with_options(delay=2.5 * HOUR), ended

    async def finish():
        await record()
        return "done"

    builder = h.app.machine("slow").state("waiting").after(2.5 * HOUR, "ending")
    builder = builder.state("ending").action(finish).on("done", "ended")
    return builder.state("ended", "completed"), ended


@pytest.mark.parametrize(
    ("overlap", "starts"),
    [("allow", [1, 2, 3, 4, 5, 6, 7]), ("skip", [1, 4, 7]), ("buffer", [1, 3.5, 6])],
)
async def test_overlap_decides_what_a_tick_does_while_the_last_is_live(h, slow, overlap, starts):
    (target, ended), began = slow, h.now
    h.app.schedule(target, every=HOUR, overlap=overlap)
    await h.advance(10 * HOUR)
    assert [round((at - began).total_seconds() / HOUR - 2.5, 1) for at in ended] == starts


async def test_a_schedule_starts_a_machine_with_its_state(h):
    report = h.app.machine("report").state("open").on("close", "closed")
    h.app.schedule(report.state("closed", "completed"), {"kind": "daily"}, cron="0 6 * * *")
    await h.advance(24 * HOUR)
    (row,) = await h.app.list_machines(name="report")
    assert (await h.app.machine_status(row.id)).state == {"kind": "daily"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"every": 1, "cron": "* * * * *"}, "exactly one"),
        ({"every": 0}, "every"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "daily"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "cannot be used"),
        ({"cron": "* * * * *", "tz": "Mars/Base"}, "time zone"),
        ({"cron": "* * * * *", "tz": "../etc"}, "time zone"),
        ({"every": 1, "overlap": "queue"}, "overlap"),
        ({"every": 1, "values": {"label": 1}}, "label"),
        ({"every": 1, "values": 5}, "values"),
    ],
)
async def test_a_bad_schedule_fails_where_it_is_declared(h, tick, options, message):
    with pytest.raises(DefinitionError, match=message):
        h.app.schedule(tick, **options)


async def test_a_schedule_needs_its_own_name_and_a_target_without_a_key(h, tick):
    h.app.schedule(tick, every=HOUR)
    with pytest.raises(DefinitionError, match="name="):
        h.app.schedule(tick, every=60)
    with pytest.raises(DefinitionError, match="no key"):
        h.app.schedule(tick.with_options(unique=True), every=60, name="keyed")
    with pytest.raises(DefinitionError, match="only a job or builder"):
        h.app.schedule(print, every=60)
