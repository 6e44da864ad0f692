"""Actions in several active states at once."""

import asyncio

import pytest

from queuety_async import Permanent, append
from tests.machines.support import Gate, events, rejected, undelivered
from tests.support.waiting import eventually


def two_regions(app, left, right, **options):
    return (
        app.machine("both")
        .state("top", parallel=True)
        .on("cancel", "out")
        .on("stop", "out", interrupt=True, **options)
        .on_done("done")
        .state("left", parent="top")
        .state("l1", parent="left")
        .action(left)
        .on("ok", "l2")
        .state("l2", parent="left", final=True)
        .state("right", parent="top")
        .state("r1", parent="right")
        .action(right)
        .on("ok", "r2")
        .state("r2", parent="right", final=True)
        .state("out")
        .state("done", "completed")
    )


def gated(app, name, work=None):
    gate = Gate()

    @app.action(name=name)
    async def action(ctx, state):
        result = await work(ctx, state) if work else {}
        await gate.hold()
        return result | {"_event": "ok"}

    return gate, action


async def started(app, builder, *gates, state=None):
    run = app.get_run(await builder.dispatch(state))
    await asyncio.gather(*(gate.reached.wait() for gate in gates))
    return run


async def test_regions_act_at_once_each_with_its_own_keys_results_and_chunks(live):
    async def work(ctx, state):
        await ctx.chunk(ctx.handler)
        saved = await ctx.once("same key", lambda: ctx.handler)
        await ctx.put_artifact(ctx.handler, 1)
        return {ctx.handler: [saved, ctx.idempotency_key], "last": ctx.handler}

    (a, left), (b, right) = gated(live, "a", work), gated(live, "b", work)
    run = await started(live, two_regions(live, left, right), a, b)
    b.opened.set()
    status = await run.wait("r2")
    # Both return "ok", and the other's is not the one that the left is waiting for.
    assert (status.active_states, status.status) == (["l1", "r2"], "running")
    a.opened.set()
    state = (await run.wait()).state
    assert (state["a"][0], state["b"][0], state["last"]) == ("a", "b", "a")
    assert state["a"][1] != state["b"][1]
    trace = await run.trace()
    assert [(job.state_name, job.status) for job in trace.jobs] == [
        ("l1", "completed"),
        ("r1", "completed"),
    ]
    ended = await events(live, run.id, "action_completed")
    assert [(e.state_name, [c.text for c in e.chunks]) for e in ended] == [
        ("r1", ["b"]),
        ("l1", ["a"]),
    ]
    for each in ended:
        assert (await run.timeline(1, each.id - 1))[0].chunks == each.chunks
    assert [each.state_name for each in await run.artifacts()] == ["l1", "r1"]


async def test_a_whole_list_replaces_what_another_region_wrote_meanwhile(live):
    async def work(ctx, state):
        return {"items": [*state["items"], ctx.handler]}

    (a, left), (b, right) = gated(live, "a", work), gated(live, "b", work)
    long = ["x" * 5000]
    run = await started(live, two_regions(live, left, right), a, b, state={"items": long})
    a.opened.set()
    assert (await run.wait("l2")).state["items"] == [*long, "a"]
    b.opened.set()
    assert (await run.wait()).state["items"] == [*long, "b"]


async def test_appends_from_two_regions_are_both_kept(h):
    def note(ctx):
        return {"items": append(ctx.visit), "_event": "ok"}

    run = h.app.get_run(await two_regions(h.app, note, note).dispatch())
    assert len(set((await run.wait()).state["items"])) == 2


async def test_a_parents_transition_waits_for_all_actions_and_an_interrupt_for_none(live):
    def keep(ctx):
        return {"said": ctx.interrupted.text, "saved": ctx.interrupted.results}

    async def work(ctx, state):
        await ctx.chunk(ctx.handler)
        return await ctx.once("key", lambda: {"by": ctx.handler})

    (a, left), (b, right) = gated(live, "a", work), gated(live, "b", work)
    run = await started(live, two_regions(live, left, right, update=keep), a, b)
    assert (await run.send("cancel")).outcome == "queued"
    status = await run.call("stop")
    assert (status.current_state, status.state) == (
        "out",
        {"said": "a", "saved": {"key": {"by": "a"}}},
    )
    await asyncio.gather(a.cancelled.wait(), b.cancelled.wait())
    assert await undelivered(live) == [("cancel", {}, "no_transition")]


async def test_a_failure_stops_the_other_regions_and_a_retry_runs_them_all_again(live):
    paid, broken = [], [True]

    async def work(ctx, state):
        return await ctx.once("pay", lambda: paid.append(1) or {})

    a, left = gated(live, "a", work)

    async def flaky():
        await a.reached.wait()
        if broken:
            raise Permanent("no stock")
        return "ok"

    run = await started(live, two_regions(live, left, flaky), a)
    status = await live.machine_wait(run.id)
    assert (status.status, status.active_states) == ("failed", ["l1", "r1"])
    assert (status.current_action, status.error_message) == ("flaky", "no stock")
    await a.cancelled.wait()
    broken.clear()
    a.opened.set()
    await run.retry()
    assert ((await run.wait()).status, paid) == ("completed", [1])


def beside_a_busy_region(app, action):
    return (
        app.machine("beside")
        .state("top", parallel=True)
        .state("busy", parent="top")
        .action(action)
        .state("talk", parent="top")
        .state("idle", parent="talk")
        .on("ask", "thinking")
        .state("thinking", parent="talk")
        .action(think)
        .on("thought", "review")
        .state("review", parent="talk")
        .on("approve", "idle", require_visit=True)
        .state("clock", parent="top")
        .state("tick", parent="clock")
        .on("tick", "tick")
    )


def think(event_payload):
    return {"answer": event_payload["q"], "_event": "thought"}


async def test_an_event_and_a_call_do_not_wait_for_another_region(live):
    gate, action = gated(live, "a")
    run = await started(live, beside_a_busy_region(live, action), gate)
    shown = await run.call("ask", {"q": 1}, timeout=10)
    assert (shown.status, shown.state["answer"]) == ("running", 1)
    assert (shown.current_state, shown.active_states) == ("top", ["busy", "review", "tick"])
    assert [wait.name for wait in shown.waiting_for] == ["approve", "tick"]
    with rejected("no_transition"):
        await run.send("ask", {"q": 2})
    with rejected("visit_required"):
        await run.send("approve")
    await run.send("tick")
    assert (await run.send("approve", if_visit=shown.visit)).outcome == "applied"
    await run.call("ask", {"q": 3})
    with rejected("stale_visit"):
        await run.send("approve", if_visit=shown.visit)


async def test_a_parents_action_and_timer_outlive_moves_among_its_children(live):
    gate, action = gated(live, "a")
    builder = (
        live.machine("parent")
        .state("outer")
        .action(action)
        .on("ok", "over")
        .after(3600, "over")
        .state("one", parent="outer")
        .on("next", "two")
        .state("two", parent="outer")
        .on("next", "one")
        .state("over", "completed")
    )
    run = await started(live, builder, gate)
    deadline = (await run.status()).waiting_for[-1].until
    assert (await run.call("next")).waiting_for[-1].until == deadline
    gate.opened.set()
    assert (await run.wait()).status == "completed"
    assert len(await events(live, run.id, "action_started")) == 1


async def test_a_pause_holds_every_regions_action_and_event(h):
    def done():
        return "ok"

    run = h.app.get_run(await two_regions(h.app, done, done).dispatch())
    await run.pause()
    assert (await run.send("cancel")).outcome == "queued"
    await h.drain()
    assert (await run.status()).active_states == ["l1", "r1"]
    await run.resume()
    assert (await run.wait()).status == "completed"


@pytest.mark.parametrize(
    "states", [None, {"a1": "a0", "b1": "b0"}, {}], ids=["as is", "renamed", "gone"]
)
async def test_an_interrupt_cancels_only_the_children_of_its_own_region(h, states):
    child = h.app.machine("child").state("open")

    def spawn(ctx):
        return {f"child{ctx.visit}": ctx.start(child), "_event": "ok"}

    def chart(first):
        builder = h.app.machine("m").state("top", parallel=True)
        for side in "ab":
            builder = (
                builder.state(side, parent="top")
                .state(f"{side} inside", parent=side)
                .state(f"{side}{first}", parent=f"{side} inside")
                .action(spawn)
                .on("ok", f"{side}2")
                .state(f"{side}2", parent=side)
                .on(f"stop {side}", f"{side}2", interrupt=True)
            )
        return builder

    run = h.app.get_run(await chart(1).dispatch())
    await h.drain()
    if states is not None:
        await h.app.migrate_machine(run.id, chart(0), states=states)
    children = [child_id for _, child_id in sorted((await run.call("stop b")).state.items())]
    await h.drain()
    assert [(await h.app.machine_status(c)).status for c in children] == [
        "waiting_event",
        "cancelled",
    ]
    await run.cancel()
    await h.drain()
    assert (await h.app.machine_status(children[0])).status == "cancelled"


async def test_regions_share_a_budget(live):
    inside, most = [], []

    @live.action(concurrency_group="bench", concurrency_limit=1)
    async def use_bench():
        inside.append(1)
        await eventually(live.list_workers)
        most.append(len(inside))
        inside.pop()
        return "ok"

    run = live.get_run(await two_regions(live, use_bench, use_bench).dispatch())
    assert ((await run.wait()).status, most) == ("completed", [1, 1])
