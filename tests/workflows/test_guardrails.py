import pytest

from queuety_async import LimitExceeded, append
from tests.workflows.support import HOUR, count, double, events, outcome, settled, started


async def test_max_transitions_ends_a_loop_and_discards_the_last_output(h, flow):
    done = await outcome(h, flow.max_transitions(4).then(count, "a").repeat_until("a", "never"))
    assert (done.status, done.state, done.budget["transitions"]) == ("failed", {"n": 2}, 4)
    assert "max_transitions(4)" in done.error_message
    assert len(await events(h.app, done.workflow_id, "step_failed")) == 1


async def test_a_wait_a_delay_and_a_fan_out_are_one_transition_each(h, flow):
    builder = flow.max_transitions(3).wait_for_input().delay(1).for_each("xs", double)
    run = await builder.dispatch({"xs": [1, 2, 3]})
    await h.app.submit_workflow_input(run)
    await h.advance(1)
    done = await h.app.workflow_status(run)
    assert (done.status, done.budget["transitions"]) == ("completed", 3)


async def test_max_for_each_items_is_checked_before_any_item_runs(h, flow):
    builder = flow.max_for_each_items(2).for_each("xs", double)
    assert (await outcome(h, builder, {"xs": [1, 2]})).status == "completed"
    failed = await outcome(h, builder, {"xs": [1, 2, 3]})
    assert "max_for_each_items(2): it needs 3" in failed.error_message
    assert not await events(h.app, failed.workflow_id, "step_item_completed")


async def test_max_state_bytes_counts_public_json_from_dispatch_on(h, flow):
    async def grow():
        return {"log": append("é")}

    builder = flow.max_state_bytes(19).then(grow, "grow").repeat_until("grow", "never")
    failed = await outcome(h, builder)
    assert (failed.state, failed.budget["public_state_bytes"]) == ({"log": ["é", "é"]}, 19)
    assert "max_state_bytes(19): it needs 24" in failed.error_message
    with pytest.raises(LimitExceeded, match="max_state_bytes"):
        await builder.dispatch({"text": "x" * 20})
    parent = await outcome(
        h, h.app.workflow("parent").run_workflow("sub", builder), {"text": "x" * 20}
    )
    assert "max_state_bytes(19)" in parent.error_message


async def test_max_cost_units_counts_what_succeeded(h, flow):
    async def flaky(ctx):
        if ctx.attempt == 1:
            raise OSError("again")

    builder = flow.max_cost_units(12).then(flaky, cost_units=5).for_each("xs", flaky, cost_units=3)
    run = await builder.delay(0).then(count).then(count, "over").dispatch({"xs": [1, 2]})
    await h.advance(HOUR)
    failed = await h.app.workflow_status(run)
    assert (failed.current_step_name, failed.state["n"], failed.budget["cost_units"]) == (
        "over",
        1,
        12,
    )
    assert "max_cost_units(12): it needs 13" in failed.error_message


@pytest.mark.parametrize("mode", ["all", "settled"])
async def test_a_fan_out_stops_spending_once_it_is_over_budget(h, flow, mode):
    builder = flow.max_cost_units(10).for_each("xs", double, "r", mode, concurrency=1, cost_units=4)
    run = await started(h, builder, {"xs": [1] * 50})
    await h.app.retry_workflow(run)
    failed = await settled(h, run)
    assert (failed.status, "r" in failed.state) == ("failed", False)
    assert "max_cost_units(10): it needs 12" in failed.error_message
    assert len(await events(h.app, run, "step_item_completed")) == 3


async def test_max_started_workflows_is_cumulative_and_checked_before_any_starts(h, flow):
    child = h.app.workflow("child").then(count)
    builder = flow.max_started_workflows(3).start_agents("xs", child).start_workflows("xs", child)
    failed = await outcome(h, builder, {"xs": [1, 2]})
    assert "max_started_workflows(3): it needs 4" in failed.error_message
    assert len(await h.app.list_workflows(name="child")) == failed.budget["started_workflows"] == 2


async def test_budget_has_the_limits_and_what_was_spent(h, flow):
    assert (await outcome(h, flow.then(count))).budget is None
    done = await outcome(h, flow.max_transitions(9).max_cost_units(50).then(count, cost_units=7))
    assert done.budget == {
        "max_transitions": 9,
        "max_cost_units": 50,
        "transitions": 1,
        "cost_units": 7,
        "started_workflows": 0,
        "public_state_bytes": 7,
    }
