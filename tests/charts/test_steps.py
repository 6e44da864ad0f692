"""Eventless transitions, timers at a moment, jobs on the way, and payloads in several regions."""

import random
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest

from queuety_async import InvalidValue, append, when
from tests.machines.support import events, rejected

DAY = timedelta(days=1)


def is_large(state):
    return state["amount"] > 100


def note(event, event_payload):
    return {"told": [event, event_payload]}


def routed(app):
    return (
        app.machine("routed")
        .state("new")
        .on("submit", "routing", overwrite="amount")
        .state("routing")
        .always("review", is_large)
        .always("accepted")
        .state("review")
        .action(note)
        .state("accepted")
    )


async def test_a_sender_that_has_the_guard_settles_the_chart_in_its_own_commit(app):
    run = app.get_run(await routed(app).dispatch())
    await run.send("submit", {"amount": 5})
    assert (await run.status()).current_state == "accepted"


async def test_a_worker_settles_it_for_a_sender_that_has_not(h, stranger):
    machine_id = await routed(h.app).dispatch()
    assert (
        await stranger.machine_event(machine_id, "submit", {"amount": 500})
    ).outcome == "applied"
    assert (await stranger.machine_status(machine_id)).status == "running"
    await h.drain()
    status = await h.app.machine_status(machine_id)
    assert (status.current_state, status.state["told"]) == ("review", ["submit", {"amount": 500}])


async def test_a_guard_of_always_that_raises_fails_the_machine_until_it_is_mended(h):
    run = h.app.get_run(await routed(h.app).dispatch())
    status = await run.call("submit", {"amount": "many"})
    assert (status.status, status.retryable) == ("failed", True)
    assert "always() raised TypeError" in status.error_message
    await h.app.migrate_machine(run.id, routed(h.app), transform=lambda _: {"amount": 1})
    await run.retry()
    assert (await run.wait("accepted")).error_message is None


@pytest.mark.parametrize("guard", [None, is_large])
async def test_a_loop_of_always_fails_the_machine(h, guard):
    builder = h.app.machine("loop").state("a").always("b", guard).state("b").always("a")
    status = await h.app.machine_wait(await builder.dispatch({"amount": 500}))
    assert (status.status, "100 transitions in a row" in status.error_message) == ("failed", True)


async def test_a_state_that_is_only_passed_through_runs_no_action_and_can_be_waited_for(h):
    ran = []

    def act():
        ran.append(1)

    builder = h.app.machine("m").state("a").on("go", "b").state("b").action(act).always("c")
    run = h.app.get_run(await builder.state("c").dispatch())
    assert ((await run.call("go")).current_state, ran) == ("c", [])


def due_at(app, **options):
    return (
        app.machine("due")
        .state("open")
        .at("due", options.pop("target", "late"), **options)
        .on("move", None, overwrite="due")
        .state("late")
    )


async def deadline(run):
    return [wait.until for wait in (await run.status()).waiting_for if wait.until]


async def test_a_timer_follows_its_key(h):
    run = h.app.get_run(await due_at(h.app).dispatch())
    assert await deadline(run) == []
    await run.send("move", {"due": h.now + DAY})
    await run.send("move", {"due": h.now + 3 * DAY})
    await h.advance(2 * DAY)
    await run.send("move", {"due": None})
    await h.advance(2 * DAY)
    assert (await run.status()).current_state == "open"
    await run.send("move", {"due": h.now - DAY})
    assert (await run.status()).current_state == "late"


async def test_a_moment_is_read_as_python_reads_it(app):
    rng, run = random.Random(1), app.get_run(await due_at(app).dispatch())
    for _ in range(200):
        zone = timezone(timedelta(minutes=rng.randrange(-720, 721, 15)))
        days, ms = rng.randrange(400, 150_000), rng.randrange(86_400_000)
        today = datetime.now(UTC).replace(microsecond=0)
        moment = (today + timedelta(days, milliseconds=ms)).astimezone(zone)
        await run.send("move", {"due": moment})
        assert abs((await deadline(run))[0] - moment) < timedelta(microseconds=100)


@pytest.mark.parametrize("bad", [datetime(2040, 1, 1), "2041-02-29T00:00:00Z", "soon", 5, [1]])
async def test_what_is_no_moment_is_refused_and_the_timer_stays(h, bad):
    with pytest.raises(InvalidValue, match="datetime with a time zone"):
        await due_at(h.app).dispatch({"due": bad})
    run = h.app.get_run(await due_at(h.app).dispatch({"due": h.now + DAY}))
    before = await run.status()
    with rejected("invalid_payload", match='"due"'):
        await run.send("move", {"due": bad})
    after = await run.status()
    assert (after.state, after.waiting_for) == (before.state, before.waiting_for)


async def test_a_reminder_at_a_moment_fires_once_for_each_moment(h):
    reminded = []

    @h.app.job()
    def remind(due: datetime):
        reminded.append(due)

    first = h.now.replace(microsecond=0) + DAY
    run = h.app.get_run(await due_at(h.app, target=None, enqueue=remind).dispatch({"due": first}))
    await h.advance(2 * DAY)
    for moment in (first, first + 2 * DAY):
        await run.send("move", {"due": moment})
    await h.advance(2 * DAY)
    assert reminded == [first, first + 2 * DAY]


async def test_a_timer_that_is_due_again_at_once_fails_the_machine(h):
    machine_id = await due_at(h.app, target="open").dispatch({"due": h.now - DAY})
    assert "at()" in (await h.app.machine_wait(machine_id)).error_message


async def test_the_harness_moves_the_clock_of_ctx(h):
    def look(ctx):
        return {"now": ctx.now}

    await h.advance(100 * DAY)
    run = h.app.get_run(await h.app.machine("m").state("a").action(look).dispatch())
    await h.drain()
    assert abs(datetime.fromisoformat((await run.status()).state["now"]) - h.now) < DAY


async def test_jobs_are_enqueued_innermost_first_and_also_by_a_cancel(h):
    told = []

    def job(name):
        @h.app.job(name=name)
        def tell(why: str = "") -> str:
            told.append(name)
            return f"{name} {why}"

        return tell

    builder = (
        h.app.machine("m")
        .state("outer")
        .on_exit(job("outer"))
        .on("again", "outer", merge="why", enqueue=job("again"))
        .state("inner", parent="outer")
        .on_exit(job("inner"))
    )
    run = h.app.get_run(await builder.dispatch())
    await run.send("again", {"why": "x"})
    (moved,) = await events(h.app, run.id, "transitioned")
    results = [await h.app.get_job(each).result() for each in moved.output["jobs"]]
    assert results == ["inner x", "outer x", "again x"]
    await run.cancel()
    await h.drain()
    assert sorted(told[3:]) == ["inner", "outer"]


class Amount(msgspec.Struct):
    amount: int


def log_left(state):
    return {"log": append(["left", state.get("amount")])}


def log_right(event_payload):
    return {"log": append(["right", sorted(event_payload)])}


def both_take(app, **right):
    return (
        app.machine("m")
        .state("top", parallel=True)
        .state("left", parent="top")
        .on("pay", None, schema=Amount, merge=True, update=log_left)
        .state("right", parent="top")
        .on("pay", None, **right)
    )


@pytest.mark.parametrize("sender", ["app", "stranger"])
async def test_each_regions_schema_and_update_sees_the_event_as_it_came(h, stranger, sender):
    run = h.app.get_run(await both_take(h.app, update=log_right).dispatch())
    await {"app": h.app, "stranger": stranger}[sender].machine_event(
        run.id, "pay", {"amount": 5, "x": 1}
    )
    await h.drain()
    status = await run.status()
    assert status.state == {"amount": 5, "log": [["left", None], ["right", ["amount", "x"]]]}
    assert await run.state_at(int(status.cursor)) == status.state


async def test_an_event_that_one_region_rejects_changes_nothing_in_another(app):
    run = app.get_run(await both_take(app, append_to="text").dispatch({"text": "no list"}))
    with rejected("invalid_payload"):
        await run.send("pay", {"amount": 5})
    assert (await run.status()).state == {"text": "no list"}


async def test_an_inner_defer_holds_back_an_outer_transition(app):
    builder = (
        app.machine("m")
        .state("outer")
        .on("close", "closed")
        .state("editing", parent="outer")
        .defer("close")
        .on("save", "saved")
        .state("saved", parent="outer")
        .state("closed", final=True)
    )
    run = app.get_run(await builder.dispatch())
    assert (await run.send("close")).outcome == "queued"
    await run.send("save")
    assert (await run.status()).status == "completed"


async def test_in_state_works_in_a_flat_machine(app):
    builder = app.machine("m").on_any("x", "b", when.in_state("a")).state("a").state("b")
    run = app.get_run(await builder.dispatch())
    await run.send("x")
    with rejected("guard_refused"):
        await run.send("x")
