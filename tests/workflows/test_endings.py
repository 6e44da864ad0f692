"""Cancelling, compensating and deadlines."""

import pytest

from queuety_async import Permanent, RetryAfter, WrongStatus
from tests.machines.support import Gate
from tests.support.waiting import eventually
from tests.workflows.support import HOUR, count, double, events, outcome, refuse, settled, started


class Ledger:
    """Compensations and hooks that note the state which they were given."""

    def __init__(self):
        self.entries, self.broken_at = [], None

    async def undo(self, state):
        if state.get("n", 0) == self.broken_at:
            raise OSError("the bank is down")
        self.entries.append(state.get("n"))
        return {"ignored": True}

    async def undo_items(self, state):
        self.entries.append([each["item"] for each in state["r"]["results"]])

    async def hook(self, state):
        self.entries.append(f"hook at {state.get('n')}")

    def saga(self, builder, steps):
        for _ in range(steps):
            builder = builder.then(count).compensate_with(self.undo)
        return builder


@pytest.fixture
def ledger():
    return Ledger()


async def test_cancel_compensates_newest_first_and_then_calls_the_hook(h, flow, ledger):
    builder = ledger.saga(flow, 2).then(count).wait_for_input(name="ask").on_cancel(ledger.hook)
    run = await started(h, ledger.saga(builder, 1))
    await h.app.cancel_workflow(run)
    await h.app.cancel_workflow(run)
    assert (await h.app.workflow_status(run)).ending == "cancelled"
    done = await settled(h, run)
    assert (done.status, done.ending, done.current_step_name) == ("cancelled", None, "ask")
    assert (done.state, ledger.entries) == ({"n": 3}, [2, 1, "hook at 3"])
    assert [e.step_name for e in await events(h.app, run, "compensation_completed")] == ["1", "0"]
    with pytest.raises(WrongStatus, match="is cancelled"):
        await h.app.cancel_workflow(run)


async def test_each_pass_of_a_loop_is_compensated(h, flow, ledger):
    run = await started(h, ledger.saga(flow, 1).repeat_until("0", "n", 3).delay(HOUR))
    await h.app.cancel_workflow(run)
    assert ((await settled(h, run)).status, ledger.entries) == ("cancelled", [3, 2, 1])


async def test_a_completed_run_cannot_be_cancelled(h, flow, ledger):
    with pytest.raises(WrongStatus, match="is completed"):
        await h.app.cancel_workflow(await started(h, ledger.saga(flow, 1)))


async def test_failure_compensates_only_if_asked_and_then_forbids_retry(h, flow, ledger):
    builder = ledger.saga(flow, 2).then(refuse, "pay").compensate_with(ledger.hook)
    kept = await outcome(h, builder)
    assert (kept.status, ledger.entries) == ("failed", [])
    undone = await outcome(h, builder.compensate_on_failure())
    assert (undone.status, undone.error_message, undone.current_step_name) == (
        "failed",
        "no",
        "pay",
    )
    assert ledger.entries == [2, 1]
    with pytest.raises(WrongStatus):
        await h.app.retry_workflow(undone.workflow_id)
    with pytest.raises(WrongStatus, match="compensated"):
        await h.app.rewind_workflow(undone.workflow_id, 0)
    await h.app.cancel_workflow(kept.workflow_id)
    assert ((await settled(h, kept.workflow_id)).status, ledger.entries) == (
        "cancelled",
        [2, 1] * 2,
    )


@pytest.mark.parametrize("call", ["retry_workflow", "cancel_workflow"])
@pytest.mark.parametrize("ending", ["cancelled", "failed"])
async def test_a_compensation_that_gives_up_is_visible_and_runs_again(
    h, flow, ledger, ending, call
):
    run = await started(
        h, ledger.saga(flow, 3).wait_for_input().then(refuse).compensate_on_failure()
    )
    ledger.broken_at = 2
    await (h.app.cancel_workflow if ending == "cancelled" else h.app.submit_workflow_input)(run)
    await h.advance(HOUR)
    stuck = await h.app.workflow_status(run)
    assert (stuck.status, stuck.ending, stuck.current_step_name) == ("failed", ending, "1")
    assert (stuck.error_message, ledger.entries) == ("the bank is down", [3])
    assert len(await events(h.app, run, "compensation_failed")) == 3
    assert await h.app.purge_workflows(0) == 0
    ledger.broken_at = None
    await getattr(h.app, call)(run)
    done = await settled(h, run)
    assert (done.status, ledger.entries) == (ending, [3, 2, 1])
    assert done.error_message == ("no" if ending == "failed" else None)


async def test_a_hook_that_fails_does_not_change_the_ending(h, flow):
    builder = flow.wait_for_input().on_cancel(refuse).must_complete_within(60).on_deadline(refuse)
    cancelled, late = await started(h, builder), await started(h, builder)
    await h.app.cancel_workflow(cancelled)
    await h.advance(60)
    assert (await h.app.workflow_status(cancelled)).status == "cancelled"
    assert (await h.app.workflow_status(late)).error_message == "Deadline exceeded"


@pytest.mark.parametrize("succeeds", [True, False])
async def test_cancel_waits_for_a_step_in_flight_and_compensates_it_too(live, ledger, succeeds):
    gate = Gate()

    async def slow():
        await gate.hold()
        if not succeeds:
            raise OSError("down")
        return {"n": 50}

    flow = ledger.saga(live.workflow("flow"), 1).then(slow).compensate_with(ledger.undo)
    run = await flow.dispatch()
    await gate.reached.wait()
    await live.cancel_workflow(run)
    gate.opened.set()
    assert (await live.workflow_wait(run, timeout=20)).status == "cancelled"
    assert ledger.entries == ([50, 1] if succeeds else [1])


@pytest.mark.parametrize("method", ["then", "parallel"])
async def test_with_nothing_to_compensate_cancel_stops_work_in_flight(live, method):
    gate = Gate()
    work = gate.hold if method == "then" else [gate.hold]
    run = await getattr(live.workflow("flow"), method)(work).dispatch()
    await gate.reached.wait()
    await live.cancel_workflow(run)
    assert (await live.workflow_status(run)).status == "cancelled"
    await eventually(gate.cancelled.is_set)


@pytest.mark.parametrize("compensates", [True, False])
@pytest.mark.parametrize("fans_out", [True, False])
@pytest.mark.parametrize("place", ["queued", "delayed", "parked"])
async def test_cancel_does_not_wait_for_work_that_has_not_begun(
    h, flow, ledger, place, fans_out, compensates
):
    calls = []

    async def work():
        calls.append(1)
        raise RetryAfter(HOUR, group="g" if place == "parked" else None)

    options = {"concurrency_group": "g", "queue": "side"}
    builder = ledger.saga(flow, 1) if compensates else flow
    builder = (
        builder.for_each("xs", work, concurrency=3, **options)
        if fans_out
        else builder.then(work, **options)
    )
    if place == "queued":
        await h.app.pause_queue("side")
    elif place == "parked":
        await started(h, flow.then(work, concurrency_group="g"))
    run = await started(h, builder, {"xs": [1] * 5})
    stats, calls_before = await h.app.queue_stats("side"), len(calls)
    held = sum(stats.depth.values()) if place == "queued" else getattr(stats, place)
    assert held == (3 if fans_out else 1)
    await h.app.cancel_workflow(run)
    await h.app.resume_queue("side")
    assert (await h.app.workflow_wait(run, timeout=20)).status == "cancelled"
    await h.drain()
    stats = await h.app.queue_stats("side")
    assert (stats.delayed, stats.parked, len(calls)) == (0, 0, calls_before)
    assert ledger.entries == ([1] if compensates else [])


@pytest.mark.parametrize("mode", ["all", "first_success"])
async def test_cancel_waits_for_branches_in_flight_and_compensates_them(live, ledger, mode):
    gates = {"a": Gate(), "b": Gate()}

    async def book(item):
        await gates[item].hold()

    flow = live.workflow("flow").for_each("xs", book, "r", mode, concurrency=2)
    run = await flow.compensate_with(ledger.undo_items).dispatch({"xs": ["a", "b", "never"]})
    await eventually(lambda: all(gate.reached.is_set() for gate in gates.values()))
    await live.cancel_workflow(run)
    gates["a"].opened.set()
    await eventually(lambda: events(live, run, "step_item_completed"))
    gates["b"].opened.set()
    assert (await live.workflow_wait(run, timeout=20)).status == "cancelled"
    assert ledger.entries == [["a", "b"]]


@pytest.mark.parametrize("why", ["failure", "cancel after failure", "deadline"])
async def test_the_successes_of_a_fan_out_that_was_cut_short_are_compensated(h, flow, ledger, why):
    async def book(item):
        if item == 3:
            raise RetryAfter(HOUR) if why == "deadline" else Permanent("full")

    builder = flow.for_each("xs", book, "r", concurrency=1).compensate_with(ledger.undo_items)
    if why != "cancel after failure":
        builder = builder.compensate_on_failure().must_complete_within(60)
    run = await started(h, builder, {"xs": [1, 2, 3, 4]})
    if why == "cancel after failure":
        await h.app.cancel_workflow(run)
    await h.advance(60)
    assert ledger.entries == [[1, 2]]
    assert (await h.app.queue_stats("default")).delayed == 0


async def test_a_failing_fan_out_waits_for_branches_in_flight_and_no_others(live, ledger):
    gate, calls = Gate(), []

    async def book(item):
        calls.append(item)
        if item == "slow":
            return await gate.hold()
        await gate.reached.wait()
        raise RetryAfter(HOUR) if item == "later" else Permanent("full")

    flow = live.workflow("flow").for_each("xs", book, "r", concurrency=3)
    flow = flow.compensate_with(ledger.undo_items).compensate_on_failure()
    run = await flow.dispatch({"xs": ["slow", "later", "full", "never"]})
    await eventually(lambda: events(live, run, "step_failed"))
    gate.opened.set()
    done = await live.workflow_wait(run, timeout=20)
    assert (done.status, ledger.entries) == ("failed", [["slow"]])
    assert "item 2: full" in done.error_message
    assert sorted(calls) == ["full", "later", "slow"]


async def test_a_fan_out_that_finished_while_paused_is_compensated(h, flow, ledger):
    async def book(ctx, item):
        await h.app.pause_workflow(ctx.run_id)

    run = await started(
        h, flow.for_each("xs", book, "r").compensate_with(ledger.undo_items), {"xs": [1]}
    )
    await h.app.cancel_workflow(run)
    assert ((await settled(h, run)).status, ledger.entries) == ("cancelled", [[1]])


async def slow_down():
    raise RetryAfter(10 * HOUR)


STALLS = {
    "signal": lambda flow, child: flow.wait_for_input(),
    "delay": lambda flow, child: flow.delay(days=1),
    "child": lambda flow, child: flow.run_workflow("sub", child),
    "agents": lambda flow, child: flow.start_agents("xs", child).wait_for_agents(),
    "retry": lambda flow, child: flow.then(slow_down),
}


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("stall", STALLS)
async def test_a_deadline_holds_however_the_run_waits(h, flow, ledger, stall, paused):
    builder = STALLS[stall](ledger.saga(flow, 1), h.app.workflow("child").wait_for_input())
    builder = builder.must_complete_within(hours=1).on_deadline(ledger.hook).compensate_on_failure()
    run = await started(h, builder, {"xs": [1]})
    if paused:
        await h.app.pause_workflow(run)
    await h.advance(HOUR - 60)
    assert ledger.entries == []
    await h.advance(60)
    done = await h.app.workflow_status(run)
    assert (done.status, done.error_message) == ("failed", "Deadline exceeded")
    assert ledger.entries == ["hook at 1", 1]


async def test_a_deadline_spares_a_finished_run_and_retry_does_not_extend_it(h, flow, ledger):
    timed = flow.must_complete_within(minutes=5)
    finished = await started(h, timed.for_each("xs", double))
    failed = await started(h, ledger.saga(timed, 1).then(refuse))
    await h.advance(HOUR)
    await h.app.retry_workflow(failed)
    assert ((await settled(h, failed)).error_message, ledger.entries) == ("Deadline exceeded", [])
    assert (await h.app.workflow_status(finished)).status == "completed"


@pytest.mark.parametrize("at_once", [True, False])
async def test_a_step_whose_result_passes_a_guardrail_is_compensated(h, flow, ledger, at_once):
    builder = ledger.saga(flow, 3).max_transitions(1)
    run = await started(h, builder.compensate_on_failure() if at_once else builder)
    failed = await h.app.workflow_status(run)
    assert (failed.status, failed.current_step, failed.state) == ("failed", 1, {"n": 1})
    assert "max_transitions(1)" in failed.error_message
    kinds = ("step_started", "step_completed", "step_failed")
    told = [each.event for each in await events(h.app, run, *kinds) if each.step_index == 1]
    assert told == ["step_started", "step_failed"]
    if not at_once:
        await h.app.retry_workflow(run)
        assert (await settled(h, run)).status == "failed"
        await h.app.cancel_workflow(run)
        await h.drain()
    assert ledger.entries == ([2, 1] if at_once else [2, 2, 1])


async def test_a_run_that_missed_its_deadline_is_compensated_when_cancelled(h, flow, ledger):
    builder = ledger.saga(flow, 2).wait_for_input().must_complete_within(60).on_cancel(ledger.hook)
    run = await started(h, builder.keep_for(HOUR))
    await h.advance(61)
    assert ((await settled(h, run)).status, ledger.entries) == ("failed", [])
    await h.advance(HOUR - 60)
    await h.app.cancel_workflow(run)
    assert (await h.app.workflow_status(run)).ending == "cancelled"
    await h.advance(120)
    done = await settled(h, run)
    assert (done.status, done.error_message) == ("cancelled", None)
    assert ledger.entries == [2, 1, "hook at 2"]
    with pytest.raises(WrongStatus):
        await h.app.cancel_workflow(run)
    await h.advance(HOUR)
    assert await h.app.workflow_status(run) is None
