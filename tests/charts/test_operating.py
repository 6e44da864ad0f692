"""Listing, forking, migrating and drawing charts."""

from datetime import timedelta

import pytest

from queuety_async import MigrationError, Permanent
from tests.machines.support import events

DAY = timedelta(days=1)


def order(app):
    return (
        app.machine("order")
        .index_by("tenant")
        .state("active", parallel=True)
        .on("hold", "on_hold")
        .state("payment", parent="active")
        .state("unpaid", parent="payment")
        .on("pay", "paid")
        .after(10 * DAY, "on_hold")
        .state("paid", parent="payment", final=True)
        .state("shipping", parent="active")
        .state("waiting", parent="shipping")
        .on("ship", "shipped")
        .state("shipped", parent="shipping")
        .state("resume", parent="active", history="deep")
        .state("on_hold")
        .on("release", "resume")
    )


async def after(app, builder, *sent, state=None):
    run = app.get_run(await builder.dispatch(state))
    for event in sent:
        await run.send(event)
    return run


async def test_a_listing_matches_any_active_state(h, server, namespace):
    app = h.app
    old = await after(app, order(app), state={"tenant": "a"})
    await h.advance(3 * DAY)
    await old.send("ship")
    paid = await after(app, order(app), "pay", state={"tenant": "a"})
    held = await after(app, order(app), "hold")
    gone = await after(app, order(app))
    await gone.cancel()

    async def found(**filters):
        return [app.get_run(row.id) for row in await app.list_runs(**filters)]

    assert await found(state="unpaid") == [gone, old]
    assert await found(state="unpaid", status="waiting_event") == [old]
    assert await found(state="unpaid", entered_before=h.now - DAY) == [old]
    assert await found(state="shipped", entered_before=h.now - DAY) == []
    assert await found(state="waiting", where={"tenant": "a"}) == [paid]
    assert await found(state="payment") == await found(state="active") == [gone, paid, old]
    assert await found(state="on_hold") == [held]
    assert (await app.list_machines(state="paid"))[0].active_states == ["paid", "waiting"]
    counts = {(each.current_state, each.status): each.count for each in await app.machine_counts()}
    assert counts[("active", "waiting_event")] == 2
    await paid.pause()
    leaves = {each.state: each.count for each in await app.leaf_counts()}
    assert leaves == {"unpaid": 1, "paid": 1, "waiting": 1, "shipped": 1, "on_hold": 1}
    for run in (old, paid, held, gone):
        await run.delete()
    left = {key.decode().partition("}:")[2] for key in server.client.keys(f"*{namespace}*")}
    assert not left & {"index", "counts", "timers"}


async def test_a_fork_has_the_states_and_history_of_that_moment(app):
    run = await after(app, order(app), "pay", "hold", "release", "ship")
    hold = (await events(app, run.id, "transitioned"))[1]
    copy = app.get_run(await run.fork(hold.id))
    assert (await copy.status()).active_states == ["on_hold"]
    assert (await copy.call("release")).active_states == ["paid", "waiting"]


async def test_a_long_history_is_replayed_from_a_snapshot(app):
    run = await after(app, order(app), "pay")
    for _ in range(300):
        await run.send("hold", {"padding": "x" * 200})
        await run.send("release")
    last = int((await run.send("hold")).cursor)
    for with_state in (True, False):
        (moved, _) = await run.timeline(offset=last, with_state=with_state)
        assert (moved.state_name, moved.output["entered"]) == ("active", ["on_hold"])
    copy = app.get_run(await run.fork())
    assert (await copy.call("release")).active_states == ["paid", "waiting"]


def flat(app):
    return (
        app.machine("order")
        .state("open")
        .on("pay", "paid")
        .on("ship", "sent")
        .after(10 * DAY, "on_hold")
        .state("paid")
        .state("sent")
        .state("on_hold")
    )


async def test_a_flat_machine_migrates_into_regions_and_back(h):
    app = h.app
    run, sent = await after(app, flat(app)), await after(app, flat(app), "ship")
    before = await run.status()
    await h.advance(DAY)
    report = await app.migrate_machines(
        order(app), {"open": "unpaid", "sent": ["unpaid", "shipped"]}
    )
    status = await run.status()
    assert (status.active_states, status.visit) == (["unpaid", "waiting"], before.visit)
    assert (status.waiting_for[-1], report.skipped) == (before.waiting_for[-1], {})
    assert [row.id for row in await app.list_runs(state="shipped")] == [sent.id]
    with pytest.raises(MigrationError, match="'sent' and 'open' cannot both be active"):
        await app.migrate_machine(sent.id, flat(app), {"unpaid": "open", "shipped": "sent"})
    await app.migrate_machine(run.id, flat(app), {"unpaid": "open", "waiting": "open"})
    assert (await run.status()).waiting_for[-1] == before.waiting_for[-1]
    assert await app.list_runs(state="waiting") == []
    assert (await run.call("pay")).active_states == ["paid"]
    assert [e.state_name for e in await events(app, run.id, "machine_migrated")] == [
        "active",
        "open",
    ]


async def test_a_migration_keeps_history_and_starts_a_new_regions_action(h):
    def greet():
        return {"greeted": True}

    grown = order(h.app).state("greeting", parent="active").action(greet)
    active, held = await after(h.app, order(h.app)), await after(h.app, order(h.app), "pay", "hold")
    await h.app.migrate_machines(grown)
    await h.drain()
    assert (await active.status()).state == {"greeted": True}
    assert (await held.call("release")).active_states == ["paid", "waiting", "greeting"]


async def test_a_failed_action_takes_its_saved_results_into_a_chart_and_out(h):
    paid, outcomes = [], ["ok", None, None]

    async def charge(ctx):
        await ctx.once("pay", paid.append, 1)
        if outcome := outcomes.pop():
            return outcome
        raise Permanent

    def version(**nesting):
        builder = h.app.machine("m").initial("charging").state("outer").state("charging", **nesting)
        return builder.action(charge).on("ok", "done").state("done", "completed")

    run = h.app.get_run(await version().dispatch())
    for nesting in ({"parent": "outer"}, {}):
        assert (await run.wait()).status == "failed"
        await h.app.migrate_machine(run.id, version(**nesting))
        await run.retry()
    assert ((await run.wait()).status, paid) == ("completed", [1])


async def test_mermaid_draws_states_inside_their_parents(app):
    lines = [line[4:] for line in order(app).to_mermaid().splitlines()[1:]]
    assert lines[:11] == [
        'state "active" as s0',
        "state s0 {",
        '    state "payment" as s1',
        "    state s1 {",
        '        state "unpaid" as s2',
        '        state "paid" as s3',
        "        [*] --> s2",
        "        s3 --> [*]",
        "    }",
        "    --",
        '    state "shipping" as s4',
    ]
    assert "s8 --> s7: release" in lines


def without_shipping(app, paid):
    builder = app.machine("order").state("active").state("unpaid", parent="active")
    builder = builder.state(paid, parent="active").state("back", parent="active", history="deep")
    return builder.state("on_hold").on("release", "back")


async def test_a_migration_does_not_forget_where_a_machine_would_come_back_to(app):
    held = await after(app, order(app), "pay", "hold")
    new = without_shipping(app, "settled")
    with pytest.raises(MigrationError, match=r"'resume' remembers .* no state 'paid'"):
        await app.migrate_machine(held.id, new)
    with pytest.raises(MigrationError, match="no state 'waiting'"):
        await app.migrate_machine(held.id, new, {"paid": "settled"})
    await app.migrate_machine(held.id, new, {"paid": "settled", "waiting": []})
    assert (await held.call("release")).active_states == ["settled"]


async def test_history_can_be_dropped_and_does_not_hinder_a_machine_that_is_back(app):
    held = await after(app, order(app), "pay", "hold")
    back = await after(app, order(app), "hold", "release", "ship")
    new = without_shipping(app, "paid")
    await app.migrate_machine(held.id, new, {"paid": [], "waiting": [], "resume": []})
    assert (await held.call("release")).active_states == ["unpaid"]
    with pytest.raises(MigrationError, match="in no state"):
        await app.migrate_machine(back.id, new, {"unpaid": [], "shipped": []})
    await app.migrate_machine(back.id, new, {"shipped": []})
    assert (await back.status()).active_states == ["unpaid"]


async def test_erasing_a_chart_runs_the_exit_jobs_of_its_active_states(h):
    revoked = []

    @h.app.job
    async def revoke(seat: int):
        revoked.append(seat)

    seated = h.app.machine("seat").state("taken").on_exit(revoke)
    await (await after(h.app, seated, state={"seat": 7})).delete(cascade=True)
    await h.drain()
    assert revoked == [7]
