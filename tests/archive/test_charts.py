"""A chart whose history is pruned and whose state is archived."""

from datetime import timedelta

import pytest

from queuety_async import Permanent
from tests.archive.conftest import DAY, HOUR, LONG, archived

left = []


@pytest.fixture(params=["whole history", "pruned"])
def chart(h, request):
    left.clear()

    @h.app.job
    def leave(text):
        left.append(text)

    async def pack(ctx, event_payload):
        if ctx.attempt == 1 and event_payload.get("fails"):
            raise Permanent("no box")
        return {"packed": event_payload, "_event": "packed"}

    builder = h.app.machine("order")
    return (
        (builder.keep_history(HOUR) if request.param == "pruned" else builder)
        .state("active", parallel=True)
        .on("hold", "on_hold")
        .state("payment", parent="active")
        .state("unpaid", parent="payment")
        .at("due", "overdue")
        .on("move", None, overwrite="due")
        .on_exit(leave)
        .state("overdue", parent="payment")
        .state("shipping", parent="active")
        .state("waiting", parent="shipping")
        .on("pack", "packing", merge=False)
        .state("packing", parent="shipping")
        .action(pack)
        .on("packed", "shipped")
        .state("shipped", parent="shipping")
        .state("resume", parent="active", history="deep")
        .state("on_hold")
        .on("release", "resume")
    )


async def resting(h, chart, *sent):
    run = h.app.get_run(await chart.dispatch({"text": LONG, "due": h.now + timedelta(days=2)}))
    for event in sent:
        await run.call(*event)
    await h.advance(5 * HOUR)
    assert await archived(h.app) == 1
    return run


async def test_a_failed_action_is_retried_with_its_event(h, chart):
    run = await resting(h, chart, ("pack", {"fails": True}))
    assert (await run.status()).active_states == ["unpaid", "packing"]
    await run.retry()
    assert (await run.wait("shipped")).state["packed"] == {"fails": True}


async def test_a_timer_follows_its_key_and_fires(h, chart):
    run = await resting(h, chart)
    await run.send("move", {"due": h.now + timedelta(days=4)})
    await h.advance(3 * DAY)
    assert left == []
    await h.advance(2 * DAY)
    assert (left, (await run.status()).active_states) == ([LONG], ["overdue", "waiting"])


async def test_a_fork_and_a_migration_keep_what_history_states_remember(h, chart):
    run = await resting(h, chart, ("pack",), ("hold",))
    copy = h.app.get_run(await run.fork())
    await h.app.migrate_machine(run.id, chart.version("2"))
    for each in (run, copy):
        assert (await each.call("release")).active_states == ["unpaid", "shipped"]


@pytest.mark.parametrize("cascade", [False, True])
async def test_a_delete_runs_the_exit_jobs_with_the_state(h, chart, cascade):
    run = await resting(h, chart)
    await run.delete(cascade=cascade)
    await h.drain()
    assert (left, await archived(h.app), await h.app.list_runs(state="unpaid")) == ([LONG], 0, [])
