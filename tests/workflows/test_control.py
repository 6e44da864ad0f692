"""Pausing, forking, rewinding and deleting."""

import pytest

from queuety_async import InvalidValue, RetryAfter, WorkflowNotFound, WrongStatus
from tests.support.waiting import eventually
from tests.workflows.support import HOUR, count, double, events, marked, refuse, settled, started


async def test_pause_lets_the_step_finish_and_holds_the_next(h, flow):
    async def pausing(ctx):
        await h.app.pause_workflow(ctx.run_id)
        return {"finished": True}

    run = await started(h, marked(flow.then(pausing), "next"))
    paused = await h.app.workflow_status(run)
    assert (paused.status, paused.current_step_name, paused.state) == (
        "paused",
        "next",
        {"finished": True},
    )
    await h.app.resume_workflow(run)
    assert (await settled(h, run)).state["trail"] == ["next"]


async def test_a_paused_run_keeps_signals_and_delays_for_its_resumption(h, flow):
    runs = [await started(h, each.then(count)) for each in (flow.wait_for_input(), flow.delay(60))]
    for run in runs:
        await h.app.pause_workflow(run)
    await h.app.submit_workflow_input(runs[0])
    await h.advance(HOUR)
    for run in runs:
        assert (await h.app.workflow_status(run)).status == "paused"
        await h.app.resume_workflow(run)
        assert (await settled(h, run)).state["n"] == 1


@pytest.mark.parametrize("call", ["resume", "retry"])
async def test_a_call_in_the_wrong_status_names_the_step(h, flow, call):
    run = await started(h, flow.wait_for_input(name="ask"))
    with pytest.raises(WrongStatus, match="at step 'ask'"):
        await getattr(h.app, f"{call}_workflow")(run)


CALLS = {
    **dict.fromkeys(("cancel", "pause", "resume", "retry", "delete", "fork", "approve"), ()),
    "rewind": (0,),
}
READS = {
    **dict.fromkeys(("timeline", "trace", "definition", "artifacts", "wait"), ()),
    "state_at": (0,),
    "artifact": ("key",),
}


async def test_no_call_takes_an_id_that_is_not_a_workflows(h, flow):
    machine = await h.app.machine("m").state("a").on("x", "a").dispatch()
    gone = await started(h, flow.then(count))
    await h.app.delete_workflow(gone)
    calls = {f"{name}_workflow": more for name, more in CALLS.items()}
    for stranger in (machine, gone, "nope"):
        assert await h.app.workflow_status(stranger) is None
        for name, more in (calls | {f"workflow_{k}": v for k, v in READS.items()}).items():
            with pytest.raises(WorkflowNotFound):
                await getattr(h.app, name)(stranger, *more)


async def test_a_fork_goes_on_alone_and_owes_nothing_for_the_originals_steps(h, flow):
    undone = []

    async def undo(ctx):
        undone.append(ctx.run_id)

    builder = flow.then(count).compensate_with(undo).wait_for_input().then(count)
    run = await started(h, builder.idempotency_key("k"))
    await h.app.put_artifact(run, "draft", "text")
    await h.app.signal(run, "other")
    copies = [await h.app.fork_workflow(run) for _ in range(2)]
    copy = await settled(h, copies[0])
    assert (copy.status, copy.state) == ("waiting_for_signal", {"n": 1})
    assert (copy.idempotency_key, copy.artifact_count) == (None, 0)
    assert not await events(h.app, copies[0], "step_completed", "signal_received")
    await h.app.submit_workflow_input(copies[0])
    await h.app.cancel_workflow(copies[1])
    await h.app.cancel_workflow(run)
    assert ((await settled(h, copies[0])).state["n"], undone) == (2, [run])
    with pytest.raises(WrongStatus, match="cannot be forked"):
        await h.app.fork_workflow(copies[0])


async def test_a_fork_in_a_fan_out_runs_all_of_it(h, flow):
    broken = [2]

    async def work(item):
        return await refuse() if item in broken else item

    run = await started(h, flow.for_each("xs", work, "r", concurrency=1), {"xs": [1, 2]})
    broken.clear()
    assert (await settled(h, await h.app.fork_workflow(run))).state["r"]["succeeded"] == 2


async def test_rewind_restores_the_state_after_a_step_and_runs_on(h, flow):
    run = await started(
        h, marked(flow, "a").wait_for_input().for_each("xs", double, "r"), {"xs": [1]}
    )
    with pytest.raises(WrongStatus, match="has not completed"):
        await h.app.rewind_workflow(run, 1)
    with pytest.raises(InvalidValue, match="no step 7"):
        await h.app.rewind_workflow(run, 7)
    await h.app.submit_workflow_input(run, {"take": 1})
    assert (await settled(h, run)).status == "completed"
    await h.app.rewind_workflow(run, "a")
    again = await settled(h, run)
    assert (again.status, again.state) == ("waiting_for_signal", {"xs": [1], "trail": ["a"]})
    await h.app.submit_workflow_input(run, {"take": 2})
    assert (await settled(h, run)).state["r"]["succeeded"] == 1
    assert (await h.app.workflow_state_at(run, 1))["input"] == {"take": 2}
    assert len(await events(h.app, run, "workflow_rewound")) == 1


async def test_rewind_drops_the_branches_that_are_out(h, flow):
    held = [True]

    async def work():
        if held:
            raise RetryAfter(HOUR)

    run = await started(h, flow.then(count).for_each("xs", work, "r"), {"xs": [1, 2]})
    held.clear()
    await h.app.rewind_workflow(run, 0)
    assert (await settled(h, run)).state["r"]["succeeded"] == 2
    assert (await h.app.queue_stats("default")).delayed == 0


async def test_keep_for_and_purge_remove_only_what_has_ended_for_good(h, flow):
    kept = await started(h, flow.keep_for(60).then(count))
    await started(h, flow.then(count))
    failed = await started(h, flow.keep_for(60).then(refuse))
    await h.advance(HOUR)
    assert await h.app.workflow_status(kept) is None
    assert await h.app.purge_workflows(60) == 1
    assert [row.id for row in await h.app.list_workflows()] == [failed]


def traces_of(server, namespace, run):
    """The keys that name the run, or hold a member or field that does."""
    client, found = server.client, []
    for key in client.scan_iter(f"{namespace}:*"):
        read = {
            b"hash": client.hkeys,
            b"zset": lambda k: client.zrange(k, 0, -1),
            b"stream": client.xrange,
        }
        if run in repr((key, read.get(client.type(key), repr)(key))):
            found.append(key)
    return found


@pytest.mark.parametrize("ending", ["completed", "cancelled", "live"])
async def test_nothing_of_a_run_is_left_after_delete(h, flow, server, namespace, ending):
    async def work(ctx, item):
        await ctx.once("k", count, {})
        await ctx.chunk("text")
        await ctx.put_artifact(f"a{item}", item)
        if ending != "completed" and item > 1:
            raise RetryAfter(HOUR, group="g")

    builder = flow.then(count).compensate_with(count).must_complete_within(days=1)
    builder = builder.for_each("xs", work, concurrency_group="g", concurrency_limit=1)
    run = await builder.dispatch({"xs": [1, 2, 3, 4]}, idempotency_key="k")
    await h.app.signal(run, "unused", event_id="e")
    await h.drain()
    if ending == "cancelled":
        await h.app.cancel_workflow(run)
        await h.drain()
    assert traces_of(server, namespace, run)
    await h.app.delete_workflow(run)
    await h.drain()
    await eventually(lambda: not traces_of(server, namespace, run), 5)
    assert await builder.find("k") is None
