import asyncio
import re

import pytest

from queuety_async import Chunk, EventRejected, InvalidValue, RetryAfter, WaitTimeout, WrongStatus
from tests.workflows.support import HOUR, count, double, marked, refuse, settled, started

GENERATED = re.compile(
    r"(?<![\w\"])\d*:(start|join|wake|timeout|undo|cancel|deadline|error|unwind|on_|completed|failed)"
    r"|\b_(undo|undone|spent|fan|child|ending|groups|repeats|parent_step)\b"
)


async def test_the_timeline_tells_each_step_once(h, flow):
    builder = flow.then(count, "a").for_each("xs", double, name="fan").wait_for_input(name="ask")
    run = await started(h, builder, {"xs": [1]})
    await h.app.submit_workflow_input(run, {"ok": True})
    await h.drain()
    timeline = await h.app.workflow_timeline(run)
    assert [(e.event, e.step_name) for e in timeline] == [
        ("workflow_started", "a"),
        ("step_started", "a"),
        ("step_completed", "a"),
        ("step_started", "fan"),
        ("step_item_completed", "fan"),
        ("step_completed", "fan"),
        ("workflow_waiting", "ask"),
        ("signal_received", "ask"),
        ("workflow_resumed", "ask"),
        ("step_completed", "ask"),
        ("workflow_completed", None),
    ]
    first = timeline[2]
    assert (first.step_index, first.step_type, first.handler, first.output) == (
        0,
        "single",
        "count",
        {"n": 1},
    )
    assert (first.state_before, first.state_after) == ({"xs": [1]}, {"xs": [1], "n": 1})
    assert await h.app.workflow_timeline(run, limit=3, offset=4) == timeline[4:7]


async def test_pages_of_a_timeline_add_up_to_all_of_it(h, flow):
    builder = flow.then(count).compensate_with(count).wait_for_signal("s", match_payload={"ok": 1})
    run = await started(h, builder)
    for _ in range(3):
        await h.app.signal(run, "s")
        await h.drain()
    await h.app.cancel_workflow(run)
    await h.drain()
    whole = await h.app.workflow_timeline(run)
    assert [await h.app.workflow_timeline(run, 1, n) for n in range(len(whole))] == [
        [e] for e in whole
    ]


async def test_state_at_is_the_state_after_a_steps_latest_completion(h, flow):
    builder = flow.then(count, "a").repeat_until("a", "n", 3).wait_for_input().then(count)
    run = await started(h, builder)
    assert (
        await h.app.workflow_state_at(run, 0) == await h.app.workflow_state_at(run, "a") == {"n": 3}
    )
    assert await h.app.workflow_state_at(run, 2) is None
    await h.app.submit_workflow_input(run)
    await h.drain()
    assert await h.app.workflow_state_at(run, 2) == {"n": 3, "input": {}}


async def test_the_trace_bundles_steps_jobs_logs_artifacts_chunks_and_signals(h, flow):
    async def write(ctx, item):
        ctx.log.info("writing")
        await ctx.chunk(item)
        await ctx.put_artifact("draft", {"text": item}, metadata={"v": 1})

    child = h.app.workflow("child").wait_for_input()
    builder = flow.then(count).for_each("xs", write, name="write").start_agents("xs", child)
    run = await started(h, builder.wait_for_agents(), {"xs": ["hi"]})
    await h.app.signal(run, "note", {"n": 1})
    trace = await h.app.workflow_trace(run)
    assert [step.step_name for step in trace.steps] == ["0", "write", "2", "3"]
    assert trace.steps[1].latest.event == "step_completed"
    assert [(job.handler, job.state_name) for job in trace.jobs] == [
        ("count", "0"),
        ("write", "write"),
    ]
    assert [(line["event"], line["handler"]) for line in trace.logs] == [("writing", "write")]
    assert ([chunk.text for chunk in trace.chunks], len(trace.artifacts)) == (["hi"], 1)
    assert [(each["name"], each["data"]) for each in trace.signals] == [("note", {"n": 1})]
    (agent,) = trace.workflow.state["agent_workflow_ids"]
    assert trace.wait_dependencies == [{"step_index": 3, "workflow_id": agent}]


async def test_artifacts_are_upserted_listed_and_deleted(h, flow):
    async def write(ctx):
        await ctx.put_artifact("b", {"v": 1})
        await ctx.put_artifact("b", {"v": 2}, metadata={"by": "step"})

    run = await started(h, flow.then(count).then(write, "write"))
    await h.app.put_artifact(run, "a", "# Notes", kind="markdown")
    stored = await h.app.workflow_artifact(run, "b")
    assert (stored.content, stored.metadata, stored.step_index) == ({"v": 2}, {"by": "step"}, 1)
    assert [(a.key, a.content) for a in await h.app.workflow_artifacts(run)] == [
        ("a", None),
        ("b", None),
    ]
    assert (await h.app.workflow_artifacts(run, include_content=True))[0].content == "# Notes"
    assert [await h.app.delete_workflow_artifact(run, "b") for _ in range(2)] == [True, False]
    assert await h.app.workflow_artifact(run, "b") is None
    status = await h.app.workflow_status(run)
    assert (status.artifact_count, status.artifact_keys) == (1, ["a"])
    with pytest.raises(InvalidValue):
        await h.app.put_artifact(run, "", 1)


async def test_watch_follows_events_and_chunks_and_resumes_from_a_cursor(live):
    async def stream(ctx, item):
        await ctx.chunk(item)

    run = (
        await live.workflow("flow")
        .for_each("xs", stream, concurrency=1)
        .dispatch({"xs": ["a", "b"]})
    )
    seen = [item async for item in live.workflow_watch(run)]
    assert [(c.text, c.index) for c in seen if isinstance(c, Chunk)] == [("a", 0), ("b", 1)]
    assert seen[-1].event == "workflow_completed"
    assert [item async for item in live.workflow_watch(run, seen[2].cursor)] == seen[3:]
    assert [e.index async for e in live.workflow_watch(run, kinds=["step_item_completed"])] == [
        0,
        1,
    ]
    with pytest.raises(InvalidValue, match="step_completed"):
        await anext(live.workflow_watch(run, kinds=["step_complete"]))


async def test_wait_returns_at_a_status_or_at_the_end_and_says_why_it_ran_out(live):
    run = await live.workflow("flow").then(count).wait_for_input(name="ask").dispatch()
    assert (await live.workflow_wait(run, "waiting_for_signal", 20)).state == {"n": 1}
    with pytest.raises(WaitTimeout, match="at step 'ask'"):
        await live.workflow_wait(run, timeout=0.05)
    waits = asyncio.gather(
        live.workflow_wait(run, timeout=20), live.workflow_wait(run, "paused", 20)
    )
    await live.submit_workflow_input(run)
    assert [each.status for each in await waits] == ["completed"] * 2


async def test_lists_and_counts_go_by_the_workflows_own_statuses(h, flow):
    done = await started(h, flow.version("v1").then(count))
    asking = await started(h, flow.wait_for_input(name="ask"))
    delayed = await started(h, flow.delay(HOUR))
    awaiting = await started(h, h.app.workflow("other").wait_for_workflow(asking))
    await h.app.machine("m").state("a").on("x", "a").dispatch()

    async def listed(**filters):
        return [row.id for row in await h.app.list_workflows(**filters)]

    assert await listed() == [awaiting, delayed, asking, done]
    assert await listed(status="running") == [delayed]
    assert await listed(status="waiting_for_signal") == [asking]
    assert await listed(status="waiting_for_workflows") == await listed(name="other") == [awaiting]
    assert await listed(version="v1") == [done]
    assert await listed(cursor=(await h.app.list_workflows(3)).cursor) == [done]
    assert (await h.app.workflow_counts())["flow"] == {
        "completed": 1,
        "waiting_for_signal": 1,
        "running": 1,
    }
    assert len(await h.app.list_machines()) == 1


async def test_nothing_that_a_user_sees_names_a_generated_state(h, flow):
    async def store(ctx):
        await ctx.put_artifact("a", 1)

    async def stall():
        raise RetryAfter(10 * HOUR)

    child = h.app.workflow("child").then(count)
    base = marked(flow.max_transitions(50), "a").compensate_with(store).repeat_while("a", "never")
    base = base.parallel([count]).run_workflow("sub", child).start_agents("xs", child)
    base = base.wait_for_agents().delay(1).on_cancel(store).must_complete_within(HOUR)
    base = base.on_deadline(store).compensate_on_failure()
    tails = [base, base.then(refuse), base.wait_for_input(timeout=1), base.parallel([stall])]
    tails += [base.then(count).compensate_with(refuse).then(refuse), base.then(stall)]
    runs, shown = [await each.dispatch({"xs": [1]}) for each in tails], []

    async def look():
        shown.extend((await h.app.list_workflows(), await h.app.undelivered_events()))
        for run in runs:
            for read in ("status", "timeline", "trace", "artifacts"):
                shown.append(await getattr(h.app, f"workflow_{read}")(run))
            shown.append((await h.app.workflow_definition(run)).states)
            with pytest.raises(WrongStatus) as wrong:
                await h.app.resume_workflow(run)
            with pytest.raises(EventRejected) as rejected:
                await h.app.signal(run, "s", if_visit=1000)
            shown.extend((str(wrong.value), str(rejected.value), vars(rejected.value)))

    await h.app.signal(runs[0], "never taken")
    await h.advance(5)
    await h.app.cancel_workflow(runs[-1])
    await look()
    await h.advance(HOUR)
    await look()
    assert [(await settled(h, run)).status for run in runs] == [
        "completed",
        *["failed"] * 4,
        "cancelled",
    ]
    text = repr(shown)
    assert [text[m.start() - 80 : m.end() + 20] for m in GENERATED.finditer(text)][:3] == []
