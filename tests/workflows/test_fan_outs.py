import asyncio

import pytest
from structlog.testing import capture_logs

from queuety_async import REMOVE, Permanent, RetryAfter, append
from tests.machines.support import Gate
from tests.support.waiting import eventually
from tests.workflows.support import HOUR, double, events, marked, outcome, settled, started


async def test_parallel_merges_in_finishing_order_and_ignores_jumps(live):
    gate = Gate()

    async def slow():
        await gate.hold()
        return {"last": "slow", "log": append("slow"), "gone": REMOVE}

    async def quick():
        return {"last": "quick", "log": append("quick"), "_next_step": "b"}

    flow = marked(live.workflow("flow").parallel([slow, quick]), "a", "b")
    run = await flow.dispatch({"log": ["first"], "gone": 1})
    (first,) = await eventually(lambda: events(live, run, "step_branch_completed"))
    assert (first.handler, first.index) == ("quick", 1)
    gate.opened.set()
    done = await live.workflow_wait(run, timeout=20)
    assert done.state == {"last": "slow", "log": ["first", "quick", "slow"], "trail": ["a", "b"]}


async def test_for_each_gathers_results_in_index_order(h, flow):
    async def echo(state, item, index):
        state["scratch"].append(index)
        return {"seen": [item, state["scratch"]], "_queuety_trace": {"context": 1}}

    done = await outcome(h, flow.for_each("xs", echo, name="all"), {"xs": ["a", {}], "scratch": []})
    aggregate = done.state.pop("all_results")
    assert done.state == {"xs": ["a", {}], "scratch": []}
    results = aggregate.pop("results")
    assert aggregate.pop("winner") in results
    assert aggregate == {
        "mode": "all",
        "quorum": None,
        "total": 2,
        "succeeded": 2,
        "failed": 0,
        "settled": 2,
        "failures": [],
    }
    jobs = {e.index: e.job_id for e in await events(h.app, done.workflow_id, "step_item_completed")}
    assert results == [
        {"index": 0, "item": "a", "output": {"seen": ["a", [0]]}, "job_id": jobs[0]},
        {"index": 1, "item": {}, "output": {"seen": [{}, [1]]}, "job_id": jobs[1]},
    ]


@pytest.mark.parametrize(
    ("mode", "quorum", "items", "succeeded", "failed"),
    [
        ("all", None, None, [], []),
        ("all", None, [], [], []),
        ("first_success", None, [-1, 2, 3], [1], [0]),
        ("quorum", None, [1, 2], [0], []),
        ("quorum", 2, [1, -1, 2, 3], [0, 2], [1]),
        ("settled", None, [-1, 2, -3], [1], [0, 2]),
        ("settled", None, [-1], [], [0]),
        ("settled", None, [], [], []),
    ],
)
async def test_a_mode_settles_once_it_is_met(h, flow, mode, quorum, items, succeeded, failed):
    builder = flow.for_each("xs", double, "r", mode, quorum, concurrency=1)
    done = await outcome(h, builder, {} if items is None else {"xs": items})
    assert done.status == "completed"
    assert [each["index"] for each in done.state["r"]["results"]] == succeeded
    failures = [(each["index"], each["error_message"]) for each in done.state["r"]["failures"]]
    assert failures == [(index, f"{items[index]} is negative") for index in failed]


@pytest.mark.parametrize(
    ("mode", "quorum", "items", "message"),
    [
        ("all", None, [1, -2, 3], "item 1: -2 is negative"),
        ("all", None, "abc", "'xs', which must be a list"),
        ("all", None, {}, "'xs', which must be a list"),
        ("first_success", None, [-1, -2], "2 of its 2"),
        ("first_success", None, [], "needs 1 to succeed, and has only 0"),
        ("quorum", 3, [1, 2], "needs 3 to succeed, and has only 2"),
        ("quorum", 3, [-1, -2, 3, 4], "2 of its 4"),
    ],
)
async def test_a_mode_fails_once_it_is_out_of_reach(h, flow, mode, quorum, items, message):
    builder = flow.for_each("xs", double, "r", mode, quorum, name="fan", concurrency=1)
    done = await outcome(h, builder, {"xs": items})
    assert (done.status, done.current_step_name, done.state) == ("failed", "fan", {"xs": items})
    assert message in done.error_message


async def test_a_winner_stops_branches_that_are_running_delayed_or_parked(live):
    loser, winner = Gate(), Gate()

    async def race(item):
        if item == "delayed":
            raise RetryAfter(HOUR)
        await (winner if item == "winner" else loser).hold()

    flow = live.workflow("flow").for_each(
        "xs", race, "r", "first_success", concurrency_group="g:{item}", concurrency_limit=1
    )
    run = await flow.dispatch({"xs": ["delayed", "loser", "loser", "winner"]})

    async def held_back():
        stats = await live.queue_stats("default")
        return stats.delayed, stats.parked

    async def holds(expected):
        return await held_back() == expected

    await loser.reached.wait()
    await eventually(lambda: holds((1, 1)))
    winner.opened.set()
    assert (await live.workflow_wait(run, timeout=20)).state["r"]["winner"]["item"] == "winner"
    await eventually(loser.cancelled.is_set)
    await eventually(lambda: holds((0, 0)))


async def test_a_reducer_merges_on_top_and_may_jump(h, flow):
    def total(state, aggregate):
        assert state["r"] == aggregate
        return {
            "sum": sum(each["output"]["twice"] for each in aggregate["results"]),
            "_next_step": "b",
        }

    builder = marked(flow.for_each("xs", double, "r", reducer=total), "a", "b")
    state = (await outcome(h, builder, {"xs": [1, 2]})).state
    assert (state["sum"], state["r"]["total"], state["trail"]) == (6, 2, ["b"])


async def test_a_reducer_that_fails_is_retried_without_the_branches(h, flow):
    calls = []

    def reduce():
        calls.append(1)
        if len(calls) == 1:
            raise Permanent("not yet")

    run = await started(h, flow.for_each("xs", double, reducer=reduce), {"xs": [1, 2]})
    await h.app.retry_workflow(run)
    assert (await settled(h, run)).status == "completed"
    assert len(await events(h.app, run, "step_item_completed")) == 2


async def test_concurrency_caps_the_branches_in_flight(h, flow):
    running, peak, full = set(), [], asyncio.Event()

    async def work(index):
        running.add(index)
        peak.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        running.remove(index)

    done = await outcome(h, flow.for_each("xs", work, "r", concurrency=3), {"xs": [0] * 20})
    assert (max(peak), done.state["r"]["succeeded"]) == (3, 20)


async def test_each_item_has_its_own_attempts_key_and_memory(h, flow):
    attempts, paid = [], []

    async def pay(index):
        paid.append(index)

    async def flaky(ctx, item, index):
        attempts.append((index, ctx.attempt, ctx.idempotency_key))
        await ctx.once("pay", pay, index)
        if ctx.attempt <= item:
            raise OSError("again")

    run = await flow.for_each("xs", flaky).dispatch({"xs": [0, 2, 2]})
    await h.advance(HOUR)
    assert (await h.app.workflow_status(run)).status == "completed"
    assert sorted(each[:2] for each in attempts) == [
        (0, 1),
        *((i, n) for i in (1, 2) for n in (1, 2, 3)),
    ]
    assert len({each[2] for each in attempts}) == 3
    assert sorted(paid) == [0, 1, 2]


async def test_retry_runs_only_the_items_without_a_success(h, flow):
    calls, broken = [], {1, 3}

    async def work(index):
        calls.append(index)
        if index in broken:
            broken.remove(index)
            raise Permanent("broken")
        return index

    run = await started(h, flow.for_each("xs", work, "r", concurrency=1), {"xs": [0] * 5})
    for _ in range(2):
        assert (await settled(h, run)).status == "failed"
        await h.app.retry_workflow(run)
    aggregate = (await settled(h, run)).state["r"]
    assert calls == [0, 1, 1, 2, 3, 3, 4]
    assert ([each["output"] for each in aggregate["results"]], aggregate["failures"]) == (
        [0, 1, 2, 3, 4],
        [],
    )
    completions = await events(h.app, run, "step_item_completed")
    assert [each["job_id"] for each in aggregate["results"]] == [e.job_id for e in completions]


async def test_retry_runs_only_the_parallel_branch_that_failed(h, flow):
    calls = []

    async def steady():
        calls.append("steady")
        return {"a": 1}

    async def flaky():
        calls.append("flaky")
        if calls.count("flaky") <= 3:
            raise OSError("down")
        return {"b": 2}

    run = await flow.parallel([steady, flaky]).dispatch()
    await h.advance(HOUR)
    assert "flaky: down" in (await h.app.workflow_status(run)).error_message
    await h.app.retry_workflow(run)
    assert (await settled(h, run)).state == {"a": 1, "b": 2}
    assert calls.count("steady") == 1


async def test_a_fan_out_in_a_loop_starts_afresh_each_time(h, flow):
    def next_round(state, aggregate):
        return {"xs": [each["output"]["twice"] for each in aggregate["results"]][1:]}

    builder = flow.for_each("xs", double, "r", reducer=next_round, name="fan")
    done = await outcome(h, builder.repeat_until("fan", "xs", []), {"xs": [1, 1, 1]})
    assert [each["output"] for each in done.state["r"]["results"]] == [{"twice": 8}]


async def test_more_items_than_the_window_all_run_once(h, flow):
    done = await outcome(h, flow.for_each("xs", double, "r"), {"xs": list(range(2500))})
    assert [each["output"]["twice"] for each in done.state["r"]["results"]] == list(
        range(0, 5000, 2)
    )


async def test_an_output_keeps_keys_that_start_with_an_underscore(h, flow):
    async def fetch(item):
        return {"_id": item}

    done = await outcome(h, flow.for_each("ids", fetch, "found"), {"ids": [7]})
    assert done.state["found"]["winner"]["output"] == {"_id": 7}


async def test_a_missing_list_is_logged_with_its_near_match(h, flow):
    with capture_logs() as logs:
        done = await outcome(h, flow.for_each("itmes", double), {"items": [1]})
    assert done.status == "completed"
    (line,) = (each for each in logs if each["event"] == "fan_out_over_missing_key")
    assert line["hint"] == "Did you mean 'items'?"
