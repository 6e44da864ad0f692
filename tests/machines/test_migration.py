import pytest

from queuety_async import MigrationError, Permanent
from queuety_async.model.limits import VALUE_BYTES
from tests.machines.support import data, events, noop, path, place, rejected

HOUR = 3600


def old(app):
    builder = app.machine("m").version("1").state("review").action(noop).defer("ship")
    return builder.after(10 * HOUR, "late").state("late").on("ship", None)


def never_rerun():
    raise AssertionError


def new(app):
    builder = app.machine("m").version("2").state("check").action(never_rerun).defer("ship")
    builder = builder.after(99 * HOUR, "late").on("edit", None, merge=True)
    return builder.state("late").on("ship", "sent").state("sent", "completed")


RENAMED = {"review": "check"}


async def test_a_migration_keeps_deadline_mailbox_and_history_and_reruns_nothing(h):
    machine_id = await old(h.app).dispatch({"name": "a b", "tenant": "t"}, idempotency_key="k")
    await h.app.machine_event(machine_id, "ship")
    await h.advance(6 * HOUR)
    before = await events(h.app, machine_id)

    async def split(state):
        return {"names": state.pop("name").split(), **state}

    await h.app.migrate_machine(machine_id, new(h.app), RENAMED, split)
    (row,) = await h.app.list_machines(version="2", state="check")
    assert (row.id, row.status, row.idempotency_key) == (machine_id, "waiting_event", "k")
    with rejected("protected_key"):
        await h.app.machine_event(machine_id, "edit", {"names": []})
    await h.advance(4 * HOUR)
    assert await path(h.app, machine_id) == ["timeout", "ship"]
    after = await events(h.app, machine_id)
    assert (after[: len(before)], after[len(before)].event) == (before, "machine_migrated")
    assert after[-1].state_after == {"names": ["a", "b"], "tenant": "t"}


async def test_a_reminder_that_was_sent_is_not_sent_again_and_a_new_timer_counts_from_entry(h):
    sent = []

    @h.app.job()
    async def remind():
        sent.append(1)

    first = h.app.machine("m").state("b").state("a").after(HOUR, None, enqueue=remind).initial("a")
    machine_id = await first.dispatch()
    await h.advance(2 * HOUR)
    await h.app.migrate_machine(machine_id, first.after(3 * HOUR, "b"))
    await h.advance(HOUR)
    assert (sent, await path(h.app, machine_id)) == ([1], ["timeout"])


async def test_each_reminder_keeps_its_own_deadline_when_one_is_added(h):
    sent = []

    @h.app.job()
    async def nudge():
        sent.append("nudge")

    @h.app.job()
    async def warn():
        sent.append("warn")

    base = h.app.machine("m").state("a")
    machine_id = await base.after(5 * HOUR, None, enqueue=warn).dispatch()
    to = base.after(HOUR, None, enqueue=nudge).after(9 * HOUR, None, enqueue=warn)
    await h.app.migrate_machine(machine_id, to)
    await h.advance(HOUR)
    assert sent == ["nudge"]
    await h.advance(4 * HOUR)
    assert sent == ["nudge", "warn"]


async def test_a_failed_machine_can_move_to_mended_code_and_be_retried(h):
    def buggy():
        raise Permanent

    def mended():
        return {"ok": True}

    machine_id = await h.app.machine("m").state("a").action(buggy).dispatch()
    await h.drain()
    await h.app.migrate_machine(machine_id, h.app.machine("m").state("a").action(mended))
    assert await place(h.app, machine_id) == ("a", "failed")
    await h.app.retry_machine(machine_id)
    await h.drain()
    assert await data(h.app, machine_id) == {"ok": True}


async def test_a_transform_loses_no_event_that_comes_while_it_runs(app):
    builder = app.machine("m").state("a").on("x", None, merge=True)
    machine_id = await builder.dispatch()

    async def double(state):
        if not state:
            await app.machine_event(machine_id, "x", {"n": 2})
        return {key: value * 2 for key, value in state.items()}

    await app.migrate_machine(machine_id, builder.version("2"), transform=double)
    assert await data(app, machine_id) == {"n": 4}


IMPOSSIBLE = {
    "has no state 'review'": lambda app: (new(app),),
    "Did you mean 'check'": lambda app: (new(app), {"review": "chek"}),
    "maps 'reveiw', .* Did you mean 'review'": lambda app: (new(app), {"reveiw": "check"}),
    "is terminal": lambda app: (new(app), {"review": "sent"}),
    "not a 'other'": lambda app: (app.machine("other").state("review"),),
    "transform raised KeyError": lambda app: (new(app), RENAMED, lambda state: state["x"]),
    "whole new state": lambda app: (new(app), RENAMED, lambda state: None),
    "cannot be stored": lambda app: (new(app), RENAMED, lambda state: {"x": object()}),
    "not a string": lambda app: (new(app), RENAMED, lambda state: {1: 2}),
    "must hold seconds": lambda app: (
        app.machine("m").state("review").after(1, "late").after("sla", "review").state("late"),
    ),
}


@pytest.mark.parametrize("message", IMPOSSIBLE)
async def test_an_impossible_migration_says_why_and_changes_nothing(h, message):
    machine_id = await old(h.app).dispatch()
    await h.drain()
    before = await h.app.machine_status(machine_id)
    with pytest.raises(MigrationError, match=message):
        await h.app.migrate_machine(machine_id, *IMPOSSIBLE[message](h.app))
    assert await h.app.machine_status(machine_id) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [("machine_status", "in flight"), ("pause_machine", "in flight"), ("cancel_machine", "ended")],
)
async def test_a_busy_or_ended_machine_is_not_migrated_nor_does_a_dry_run_say_so(
    app, call, message
):
    machine_id = await old(app).dispatch()
    await getattr(app, call)(machine_id)
    assert (await app.migrate_machines(new(app), RENAMED, dry_run=True)).migrated == []
    with pytest.raises(MigrationError, match=message):
        await app.migrate_machine(machine_id, new(app), RENAMED)


async def test_a_misspelt_old_name_does_not_leave_machines_in_a_state_that_still_exists(app):
    machine_id = await app.machine("m").state("open").dispatch()
    to = app.machine("m").state("open").state("triage")
    report = await app.migrate_machines(to, {"opne": "triage"})
    assert report.migrated == []
    assert "Did you mean 'open'?" in report.skipped[machine_id]


async def test_one_mapping_serves_several_old_definitions_even_those_that_are_gone(app):
    first, second = [await app.machine("m").state(name).dispatch() for name in ("ask_1", "ask_2")]
    to = app.machine("m").state("ask_2").state("triage")
    states = {"ask_1": "triage", "deleted": "triage", "ask_0": "ask_2"}
    await app.migrate_machine(first, to, {"ask_1": "triage"})
    assert (await app.migrate_machines(to, states)).migrated == [second]
    assert [row.current_state for row in await app.list_machines()].count("triage") == 1


async def test_a_dry_run_finds_a_duration_that_the_new_timer_cannot_read(app):
    base = app.machine("m").state("a")
    good, bad = await base.dispatch({"sla": 60}), await base.dispatch()
    report = await app.migrate_machines(base.after("sla", "a"), dry_run=True)
    assert (report.migrated, list(report.skipped)) == ([good], [bad])


async def test_many_machines_migrate_in_resumable_steps_after_a_dry_run(h):
    waiting = {await old(h.app).dispatch() for _ in range(210)}
    await h.drain()
    busy, to = await old(h.app).dispatch(), new(h.app)
    dry = await h.app.migrate_machines(to, RENAMED, dry_run=True)
    assert (set(dry.migrated), list(dry.skipped)) == (waiting, [busy])
    assert await h.app.list_machines(version="2") == []
    assert (await h.app.migrate_machines(to, RENAMED, version="0")).migrated == []
    first = await h.app.migrate_machines(to, RENAMED, limit=5)
    rest = await h.app.migrate_machines(to, RENAMED, cursor=first.cursor)
    assert (len(first.migrated), set(first.migrated + rest.migrated)) == (4, waiting)
    await h.drain()
    assert (await h.app.migrate_machines(to, RENAMED)).migrated == [busy]


async def test_a_transcript_larger_than_one_value_does_not_stop_a_transform(app):
    builder = app.machine("m").state("a").on("say", None, append_to="history")
    machine_id = await builder.dispatch()
    for _ in range(2):
        await app.machine_event(machine_id, "say", {"text": "x" * (VALUE_BYTES // 2)})
    await app.migrate_machine(machine_id, builder, transform=lambda state: state | {"new": 1})
    state = await data(app, machine_id)
    assert (state["new"], len(state["history"])) == (1, 2)


async def test_a_transform_may_change_only_a_values_type(app):
    builder = app.machine("m").state("a")
    machine_id = await builder.dispatch({"flag": 1})
    await app.migrate_machine(machine_id, builder, transform=lambda _: {"flag": True})
    assert (await data(app, machine_id))["flag"] is True
