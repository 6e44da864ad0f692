"""Limits on what is in flight, for jobs and state actions alike."""

import asyncio
import threading

import pytest

from queuety_async import DefinitionError, JobFailed
from tests.jobs.support import counted, no_budget_is_in_use
from tests.support.waiting import eventually


@pytest.fixture
async def app(one_shard, server, namespace):
    yield one_shard
    await no_budget_is_in_use(server, namespace)


@pytest.fixture
def gated(declare, app, gates):
    return lambda **options: declare(
        app, lambda ctx, values: gates.enter(values["name"]), **options
    )


def own_cost(values):
    return values["cost"]


async def finish(app, gates, total):
    gates.open_all()
    await eventually(lambda: len(gates.started) == total and not gates.running)


async def test_a_limit_holds_across_workers_and_keeps_the_order(app, gated, gates):
    start = gated(concurrency_group="db", concurrency_limit=2)
    async with app.worker(), app.worker():
        for name in range(2):
            await start(name)
        await gates.hold(0, 1)
        for name in range(2, 6):
            await start(name)
        await counted(app, "parked", 4)
        usage = await app.budget_usage(group="db")
        assert (usage.concurrency, usage.running, usage.waiting) == (2, 2, 4)
        for name in range(4):
            gates.open(name)
            await gates.hold(name + 1, name + 2)
        await finish(app, gates, 6)


async def test_parked_work_holds_no_worker_slot(app, gated, gates):
    limited, free = gated(concurrency_group="db", concurrency_limit=1), gated()
    async with app.worker(concurrency=2):
        for name in range(5):
            await limited(name)
        await free("free")
        await gates.hold(0, "free")
        await finish(app, gates, 6)


async def test_a_pattern_limits_each_match_and_the_closest_name_wins(app, gated, gates):
    start = gated(concurrency_group="tenant:{tenant}")
    await app.set_budget(group="tenant:*", concurrency=1)
    await app.set_budget(group="tenant:big*", concurrency=2)
    await app.set_budget(group="tenant:biggest", concurrency=3)
    async with app.worker():
        for tenant in ("a", "{b}:c", "big", "biggest"):
            for number in range(4):
                await start((f"{tenant}{number}"), tenant)
        await gates.hold("a0", "{b}:c0", "big0", "big1", "biggest0", "biggest1", "biggest2")
        await counted(app, "parked", 9)
        await app.set_budget(group="tenant:*", concurrency=4)
        await counted(app, "parked", 3)
        await finish(app, gates, 16)


async def test_several_groups_are_taken_all_or_none(app, gated, gates):
    only_a = gated(concurrency_group="a", concurrency_limit=1)
    only_b = gated(concurrency_group="b", concurrency_limit=1)
    both = gated(concurrency_group=["a", "b"], concurrency_limit=1)
    async with app.worker():
        await only_b("b")
        await gates.hold("b")
        await both("both")
        await counted(app, "parked", 1)
        await only_a("a")
        await gates.hold("a", "b")
        gates.open("a", "b")
        await gates.hold("both")
        await finish(app, gates, 3)


async def test_cheap_work_does_not_starve_costly_work(app, gated, gates):
    start = gated(concurrency_group=["tenant:{tenant}", "gpu"], cost_units=own_cost)
    await app.set_budget(group="gpu", max_cost_units=10)
    async with app.worker():
        await start("first", "a", 4)
        await start("costly", "b", 10)
        await start("cheap", "c", 1)
        await counted(app, "parked", 2)
        assert (await app.budget_usage(group="gpu")).cost_units == 4
        gates.open("first")
        await gates.hold("costly")
        await finish(app, gates, 3)


async def keep_busy_in_turn(app, gates, only_a, only_b, both):
    """Leave `both` passed back and forth, with a3 and b2 running."""
    await only_a("a1")
    await only_b("b1")
    await gates.hold("a1", "b1")
    await both("both")
    await counted(app, "parked", 1)
    steps = [("a1", "a2", "b1"), ("b1", "b2", "a2"), ("a2", "a3", "b2")]
    for ending, following, other in steps:
        await (only_a if following[0] == "a" else only_b)(following)
        await counted(app, "parked", 2)
        gates.open(ending)
        await gates.hold(following, other)


async def test_work_with_several_budgets_is_not_starved(app, gated, gates):
    only_a, only_b, both = (
        gated(concurrency_group=groups, concurrency_limit=1) for groups in ("a", "b", ["a", "b"])
    )
    async with app.worker():
        await keep_busy_in_turn(app, gates, only_a, only_b, both)
        await only_b("b3")
        await only_a("a4")
        await counted(app, "parked", 3)
        gates.open("b2")
        await eventually(lambda: is_running(app, "b", 0))
        gates.open("a3")
        await gates.hold("both")
        await finish(app, gates, 8)


async def is_running(app, group, number):
    return (await app.budget_usage(group=group)).running == number


async def test_work_that_insists_keeps_only_its_share_from_others(app, gated, gates):
    only_a, only_b, only_wide, everything = (
        gated(concurrency_group=groups) for groups in ("a", "b", "wide", ["a", "b", "wide"])
    )
    for group, limit in {"a": 1, "b": 1, "wide": 3}.items():
        await app.set_budget(group=group, concurrency=limit)
    async with app.worker():
        await keep_busy_in_turn(app, gates, only_a, only_b, everything)
        gates.open("b2")
        await eventually(lambda: is_running(app, "b", 0))
        for name in ("w1", "w2", "w3"):
            await only_wide(name)
        await gates.hold("a3", "w1", "w2")
        gates.open("w1")
        await gates.hold("a3", "w2", "w3")
        gates.open("a3")
        await gates.hold("both", "w2", "w3")
        await finish(app, gates, 9)


async def test_a_queue_budget_bounds_the_cost_in_flight(app, gated, gates):
    export, other = gated(queue="exports", cost_units=3), gated(cost_units=3)
    await app.set_budget(queue="exports", max_cost_units=8)
    async with app.worker():
        for name in range(4):
            await export(name)
        await other("other")
        await gates.hold(0, 1, "other")
        await counted(app, "parked", 2, "exports")
        assert (await app.budget_usage(queue="exports")).cost_units == 6
        await app.delete_budget(queue="exports")
        await gates.hold(0, 1, 2, 3, "other")
        await finish(app, gates, 5)


async def test_a_budget_changes_while_work_runs(app, gated, gates):
    start = gated(concurrency_group="db", concurrency_limit=1)
    async with app.worker():
        for name in range(5):
            await start(name)
        await counted(app, "parked", 4)
        await app.set_budget(group="db", concurrency=3)
        await gates.hold(0, 1, 2)
        await app.set_budget(group="db", concurrency=1)
        gates.open(0, 1)
        await eventually(lambda: is_running(app, "db", 1))
        assert gates.started == [0, 1, 2]
        await finish(app, gates, 5)


async def test_work_that_can_never_fit_fails_with_the_reason(app, gated, gates, declare):
    start = gated(concurrency_group="gpu", cost_units=own_cost)
    await app.set_budget(group="gpu", max_cost_units=10)
    async with app.worker():
        huge = await start("huge", cost=11)
        reason = await eventually(lambda: declare.error_of(app, huge))
        assert "it costs 11, and group:gpu has max_cost_units=10" in reason

        await start("running", cost=5)
        parked = await start("parked", cost=8)
        await start("behind", cost=1)
        await counted(app, "parked", 2)
        await app.set_budget(group="gpu", max_cost_units=6)
        assert "max_cost_units=6" in await eventually(lambda: declare.error_of(app, parked))
        await gates.hold("running", "behind")
        await finish(app, gates, 2)


async def test_cancelling_gives_up_a_slot_or_a_place_in_line(app, gated, gates, declare):
    start = gated(concurrency_group="db", concurrency_limit=1)
    async with app.worker():
        running, parked, _ = [await start(name) for name in ("running", "parked", "last")]
        await counted(app, "parked", 2)
        await gates.hold("running")
        await declare.cancel(app, parked)
        await declare.cancel(app, running)
        await gates.hold("last")
        await finish(app, gates, 2)


async def test_a_paused_queue_keeps_no_capacity_and_keeps_its_line(app, gated, gates):
    paused, live = (
        gated(queue=queue, concurrency_group="db", concurrency_limit=1) for queue in ("p", "q")
    )
    async with app.worker():
        for name in range(4):
            await paused(name)
        await counted(app, "parked", 3, "p")
        await app.pause_queue("p")
        await live("live")
        await counted(app, "parked", 1, "q")
        gates.open(0)
        await gates.hold("live")
        gates.open("live")
        await eventually(lambda: is_running(app, "db", 0))
        await app.resume_queue("p")
        await finish(app, gates, 5)
    assert gates.started == [0, "live", 1, 2, 3]


async def test_a_redelivered_job_never_shares_its_slot(app, gated, gates):
    start = gated(concurrency_group="db", concurrency_limit=1)
    async with app.worker(grace=0):
        await start("first")
        await start("second")
        await counted(app, "parked", 1)
        await gates.hold("first")
    async with app.worker(), app.worker():
        await eventually(lambda: len(gates.started) == 2)
        await counted(app, "parked", 1)
        assert len(gates.running) == 1
        assert await is_running(app, "db", 1)
        await finish(app, gates, 3)


async def test_a_thread_past_its_timeout_keeps_its_slot_until_it_returns(app):
    release, started = threading.Event(), []

    @app.job(concurrency_group="db", concurrency_limit=1, max_attempts=1)
    def blocking(name):
        started.append(name)
        release.wait(20)

    async with app.worker():
        first = await blocking.with_options(timeout=0.05).enqueue("first")
        second = await blocking.enqueue("second")
        with pytest.raises(JobFailed, match="timeout"):
            await first.result(10)
        await counted(app, "parked", 1)
        assert "group 'db' is at its concurrency limit" in (await second.info()).waiting_for
        assert started == ["first"]
        release.set()
        await second.result(10)


async def test_a_template_that_cannot_be_filled_fails_the_work_clearly(app, gated, declare):
    start = gated(concurrency_group="{tenant}")
    async with app.worker():
        bad = await start("bad", tenant="x" * 5000)
        assert "the group that '{tenant}' gives" in await eventually(
            lambda: declare.error_of(app, bad)
        )


async def test_a_call_sets_only_the_limits_that_it_names(app):
    await app.set_budget(group="llm", concurrency=2, rate=600, per=60)
    await app.set_budget(group="llm", max_cost_units=12)
    await app.set_budget(group="llm", concurrency=None)
    await app.set_budget(queue="exports", concurrency=1)
    llm, exports = await app.list_budgets()
    assert (llm.concurrency, llm.max_cost_units) == (None, 12)
    assert (llm.rate, llm.per, llm.burst, llm.tokens) == (600, 60, 600, 600)
    assert (exports.queue, exports.concurrency) == ("exports", 1)
    await asyncio.gather(app.delete_budget(group="llm"), app.delete_budget(queue="exports"))
    assert await app.list_budgets() == []


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"concurrency": 1}, "exactly one"),
        ({"group": "a", "queue": "b", "concurrency": 1}, "exactly one"),
        ({"group": "a"}, "name a limit"),
        ({"group": "a*b", "concurrency": 1}, "may only end"),
        ({"queue": "a*", "concurrency": 1}, "may only end"),
        ({"group": "a", "concurrency": 0}, "concurrency"),
        ({"group": "a", "max_cost_units": "3"}, "max_cost_units"),
        ({"group": "a", "rate": float("nan")}, "rate"),
        ({"group": "a", "rate": 1, "per": 0}, "per"),
        ({"group": "a", "burst": 5}, "need a rate"),
    ],
)
async def test_a_bad_budget_is_refused(app, limits, message):
    with pytest.raises(DefinitionError, match=message):
        await app.set_budget(**limits)
    assert await app.list_budgets() == []


async def test_budgets_are_listed_by_what_they_hold_up(app):
    may_end = asyncio.Event()

    @app.job(concurrency_group=["shared", "tenant:{tenant}"])
    async def call(tenant: str):
        await may_end.wait()

    await app.set_budget(group="shared", concurrency=1000)
    await app.set_budget(group="tenant:*", concurrency=1)
    # More wait queues than one read takes.
    tenants = [f"t{n // 2}" for n in range(420)] + ["Z"] * 6
    jobs = await call.enqueue_many([{"tenant": each} for each in tenants])
    async with app.worker(concurrency=300):
        await counted(app, "parked", 215)
        first, *others = await app.list_budgets()
        assert (first.group, first.blocked) == ("tenant:Z", 5)
        assert sum(each.blocked for each in others) == 210
        shared = await app.budget_usage(group="shared")
        assert (shared.waiting, shared.blocked) == (215, 0)
        assert await app.list_budgets(search="nt:z") == [await app.budget_usage(group="tenant:Z")]
        may_end.set()
        await asyncio.gather(*(job.result(20) for job in jobs))
