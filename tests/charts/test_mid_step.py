"""A chart that is failed, forked, migrated or overtaken between an event and its rest."""

import asyncio

import pytest

from queuety_async import Permanent, when
from queuety_async.kernel.runs.history import History
from tests.charts.test_steps import DAY, deadline, note
from tests.machines.support import Gate, events, rejected, undelivered


def is_approved(state, event_payload):
    return 1 / state["divisor"] and event_payload.get("ok")


def deciding(builder, **place):
    return (
        builder.state("new", **place)
        .on("submit", "routing", merge=False)
        .state("routing", **place)
        .always("approved", is_approved)
        .always("refused")
        .state("approved", **place)
        .action(note)
        .state("refused", **place)
    )


def broken():
    raise Permanent("broken")


TOLD = ["submit", {"ok": True}]


async def test_a_step_that_failed_keeps_its_event_through_a_migration_and_retry(h):
    builder = deciding(h.app.machine("m"))
    run = h.app.get_run(await builder.dispatch({"divisor": 0}))
    assert (await run.call(*TOLD)).status == "failed"
    await run.retry()
    await h.drain()
    await h.app.migrate_machine(run.id, builder, transform=lambda _: {"divisor": 1})
    await run.retry()
    await h.drain()
    assert (await run.status()).state.get("told") == TOLD


async def test_a_fork_in_mid_step_goes_on_with_its_event(h):
    run = h.app.get_run(await deciding(h.app.machine("m")).dispatch({"divisor": 1}))
    await run.call(*TOLD)
    copy = h.app.get_run(await run.fork((await events(h.app, run.id, "transitioned"))[0].id))
    await h.drain()
    assert (await copy.status()).state.get("told") == TOLD


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize("fails", [False, True])
async def test_an_action_that_ends_does_not_overtake_a_step_that_awaits_a_verdict(
    app, stranger, leaves, fails
):
    gate = Gate()

    async def work():
        await gate.hold()
        return broken() if fails else "worked"

    builder = app.machine("m").state("top", parallel=True).state("a", parent="top")
    builder = deciding(builder, parent="a")
    if leaves:
        builder = builder.state("b", parent="top").always("out", when.in_state("approved"))
    else:
        builder = builder.state("b", parent="top")
    builder = builder.state("busy", parent="b").action(work).on("worked", "idle").on_error("idle")
    run = app.get_run(await builder.state("idle", parent="b").state("out").dispatch({"divisor": 1}))
    # The action has the only slot, so the verdict task must wait for it.
    async with app.worker(concurrency=1):
        await gate.reached.wait()
        await stranger.machine_event(run.id, *TOLD)
        gate.opened.set()
        status = await run.wait(status="waiting_event")
    assert status.active_states == (["out"] if leaves else ["approved", "idle"])
    assert status.state.get("told") == (None if leaves else TOLD)


@pytest.mark.parametrize(("event", "outcome"), [("poke", "queued"), ("stop", "applied")])
async def test_an_interrupt_overtakes_such_a_step_only_if_it_leaves_it(h, stranger, event, outcome):
    builder = h.app.machine("m").state("out").state("top", parallel=True)
    builder = builder.on("stop", "out", interrupt=True).state("a", parent="top")
    builder = (
        deciding(builder, parent="a").state("b", parent="top").on("poke", None, interrupt=True)
    )
    run = h.app.get_run(await builder.initial("top").dispatch({"divisor": 1}))
    await stranger.machine_event(run.id, *TOLD)
    assert (await stranger.machine_event(run.id, event)).outcome == outcome
    await h.drain()
    assert (await run.status()).state.get("told") == (TOLD if event == "poke" else None)


async def test_a_timer_follows_a_key_that_is_migrated_while_the_machine_has_failed(h):
    builder = h.app.machine("m").state("open").action(broken).at("due", "late").state("late")
    run = h.app.get_run(await builder.dispatch({"due": h.now + DAY}))
    await h.drain()
    mended = h.app.machine("m").state("open").at("due", "late").state("late")
    await h.app.migrate_machine(run.id, mended, transform=lambda _: {"due": h.now + 3 * DAY})
    await run.retry()
    assert await deadline(run) > [h.now + 2 * DAY]


async def test_many_queued_events_that_each_meet_an_overdue_moment_are_no_loop(h):
    builder = h.app.machine("m").state("a").on("go", "b").state("b").at("due", "a")
    run = h.app.get_run(await builder.dispatch({"due": h.now - DAY}))
    await run.pause()
    await asyncio.gather(*(run.send("go") for _ in range(120)))
    await run.resume()
    assert (await run.status()).status == "waiting_event"


def recovering(app, work, recover):
    return (
        app.machine("m")
        .state("idle")
        .on("go", "outer")
        .state("outer")
        .on_error("recovering")
        .state("inner", parent="outer")
        .action(work)
        .state("recovering")
        .action(recover)
        .on("recovered", "idle")
    )


async def test_a_call_waits_for_the_action_that_a_parents_on_error_leads_to(h):
    def recover():
        return "recovered"

    run = h.app.get_run(await recovering(h.app, broken, recover).dispatch())
    assert (await run.call("go")).current_state == "idle"


async def test_history_knows_that_an_action_which_took_on_error_is_over(h):
    async def stream(ctx):
        await ctx.chunk("half")
        broken()

    def recover():
        return "recovered"

    run = h.app.get_run(await recovering(h.app, stream, recover).dispatch())
    await run.send("go")
    await h.drain()
    history = await History.at(h.app._runtime, run.id, int((await run.status()).cursor))
    assert await history.earlier_chunks() == []


def beside_a_busy_region(app):
    def work():
        pass

    builder = app.machine("m").state("top", parallel=True).on("message", "out").state("out")
    return builder.state("busy", parent="top").action(work).state("r", parent="top"), work


async def test_a_late_answer_is_not_kept_for_the_next_round_while_another_region_is_busy(app):
    builder, work = beside_a_busy_region(app)
    builder = builder.state("review", parent="r").on("approve", "sent").at("due", "drafting")
    builder = builder.state("drafting", parent="r").action(work).on("drafted", "review")
    run = app.get_run(
        await builder.state("sent", parent="r").dispatch({"due": "2001-01-01T00:00:00Z"})
    )
    assert (await run.status()).active_states == ["busy", "drafting"]
    with rejected("busy"):
        await run.send("approve")


async def test_a_deferred_event_does_not_wait_for_a_transition_that_would_not_be_taken(app):
    builder, _ = beside_a_busy_region(app)
    builder = builder.state("closed", parent="r").defer("message").on("open", "opened")
    builder = builder.state("opened", parent="r").on("message", "opened", append_to="got")
    run = app.get_run(await builder.dispatch())
    await run.send("message", {"n": 1})
    await run.send("open")
    await run.send("message", {"n": 2})
    assert (await run.status()).state["got"] == [{"n": 1}, {"n": 2}]
    assert await undelivered(app) == []
