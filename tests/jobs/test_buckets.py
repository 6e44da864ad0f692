"""Token buckets and turns, on the harness's clock, for jobs and state actions alike."""

from collections import Counter

import pytest

from queuety_async import InvalidValue, RetryAfter
from tests.jobs.support import BUDGET_KEYS, counted, stored_keys

HOUR = 3600


@pytest.fixture
def h(ordered):
    return ordered


@pytest.fixture
def started():
    return []


@pytest.fixture
def recorded(h, declare, started):
    async def body(ctx, values):
        started.append(values["name"])

    return lambda **options: declare(h.app, body, **options)


def own_cost(values):
    return values["cost"]


async def test_a_backlog_drains_at_the_rate_of_its_bucket_and_no_faster(h, declare):
    spent = []

    async def body(ctx, values):
        spent.append((h.now.timestamp(), values["cost"]))

    start = declare(h.app, body, concurrency_group=["t:{tenant}", "tokens"], cost_units=own_cost)
    await h.app.set_budget(group="tokens", rate=1000, per=HOUR, burst=100)
    for number in range(150):
        await start(number, number % 7, 10 + number % 5 * 20)
    await h.advance(4 * HOUR)

    assert 0.95 * 4000 <= sum(cost for _, cost in spent) - 100 <= 4000 + 10
    for first, (began, _) in enumerate(spent):
        total = 0
        for at, cost in spent[first:]:
            total += cost
            assert total <= 100 + (at - began + 5) * 1000 / HOUR


async def test_tenants_take_turns_at_a_shared_budget(h, recorded, started):
    start = recorded(concurrency_group=["tenant:{tenant}", "requests"])
    await h.app.set_budget(group="requests", rate=1, per=HOUR)
    for tenant, count in {"a": 10, "b": 2, "c": 3}.items():
        for number in range(count):
            await start(f"{tenant}{number}", tenant)
    await h.advance(9.5 * HOUR)
    assert started == ["a0", "a1", "b0", "c0", "a2", "b1", "c1", "a3", "c2", "a4"]


async def test_higher_priorities_get_more_turns_and_lower_ones_still_get_some(h, recorded, started):
    await h.app.set_budget(group="requests", rate=1, per=HOUR)
    for priority in ("normal", "high"):
        start = recorded(concurrency_group="requests", priority=priority)
        for _ in range(20):
            await start(priority)
    await h.advance(18.5 * HOUR)
    assert Counter(started) == {"high": 17, "normal": 2}


async def test_cheap_work_does_not_take_the_tokens_that_costly_work_waits_for(h, recorded, started):
    start = recorded(concurrency_group=["tenant:{tenant}", "tokens"], cost_units=own_cost)
    await h.app.set_budget(group="tokens", rate=10, per=HOUR)
    await start("first", "a", 5)
    await start("costly", "b", 10)
    for _ in range(20):
        await start("cheap", "a", 1)
    await h.advance(0.55 * HOUR)
    assert started == ["first", "costly"]


async def test_a_cost_by_group_charges_each_bucket_its_own(h, recorded, started):
    start = recorded(concurrency_group=["requests", "tokens"], cost_units={"tokens": 4000})
    await h.app.set_budget(group="requests", rate=10, per=24 * HOUR)
    await h.app.set_budget(group="tokens", rate=9000, per=2400 * HOUR)
    for name in range(3):
        await start(name)
    await h.drain()
    tokens, requests = await h.app.list_budgets()
    assert started == [0, 1]
    assert (int(requests.tokens), int(tokens.tokens), tokens.waiting) == (8, 1000, 1)


@pytest.mark.parametrize(("actual", "left"), [(10, 90), (250, -150)])
@pytest.mark.parametrize("fails", [False, True])
async def test_settle_corrects_the_charge_even_if_the_attempt_fails(
    h, declare, actual, left, fails
):
    async def body(ctx, values):
        ctx.settle(actual)
        if fails:
            raise RuntimeError("after the call was paid for")

    start = declare(h.app, body, concurrency_group="tokens", cost_units=60, max_attempts=1)
    await h.app.set_budget(group="tokens", rate=100, per=100 * HOUR)
    await start("only")
    await h.drain()
    assert (await h.app.budget_usage(group="tokens")).tokens == pytest.approx(left, abs=0.1)


async def test_a_refund_starts_waiting_work_at_once(h, declare, started):
    async def body(ctx, values):
        started.append(values["name"])
        ctx.settle({"tokens": 10})

    start = declare(h.app, body, concurrency_group="tokens", cost_units=70)
    await h.app.set_budget(group="tokens", rate=100, per=100 * HOUR)
    for name in range(6):
        await start(name)
    await h.drain()
    assert started == [0, 1, 2, 3]


async def test_settle_refuses_a_group_that_the_work_does_not_take(h, declare, started):
    async def body(ctx, values):
        with pytest.raises(InvalidValue, match="does not take"):
            ctx.settle({"other": 1})
        with pytest.raises(InvalidValue, match="settled cost"):
            ctx.settle(-1)
        started.append(values["name"])

    await declare(h.app, body, concurrency_group="tokens")("only")
    await h.drain()
    assert started == ["only"]


async def test_retry_after_spends_no_attempt(h, declare, started):
    async def body(ctx, values):
        started.append(ctx.attempt)
        if len(started) < 4:
            raise RetryAfter(HOUR)

    only = await declare(h.app, body, max_attempts=1)("only")
    await h.advance(0.9 * HOUR)
    assert started == [1]
    await h.advance(3 * HOUR)
    assert len(started) == 4
    assert await declare.error_of(h.app, only) is None


async def test_retry_after_holds_its_whole_group_and_no_other(h, declare, started):
    async def body(ctx, values):
        started.append(values["name"])
        if started == ["refused"]:
            raise RetryAfter(HOUR, group="tenant:{tenant}")

    start = declare(h.app, body, concurrency_group="tenant:{tenant}")
    await start("refused", "a")
    await h.drain()
    await start("same", "a")
    await start("other", "b")
    await h.advance(0.9 * HOUR)
    assert started == ["refused", "other"]
    assert (await h.app.budget_usage(group="tenant:a")).held_until > h.now
    await h.advance(0.2 * HOUR)
    assert sorted(started[2:]) == ["refused", "same"]


async def test_a_cost_above_the_burst_fails_with_the_reason(h, recorded, declare):
    await h.app.set_budget(group="tokens", rate=100, burst=50)
    huge = await recorded(concurrency_group="tokens", cost_units=51)("huge")
    await h.drain()
    assert "burst=50" in await declare.error_of(h.app, huge)


async def test_a_new_rate_applies_to_work_that_already_waits(h, recorded, started):
    start = recorded(concurrency_group="tenant:{tenant}")
    await h.app.set_budget(group="tenant:*", rate=1, per=100 * HOUR)
    for name in range(4):
        await start(name)
    await h.drain()
    await h.app.set_budget(group="tenant:*", per=HOUR)
    await h.advance(1.5 * HOUR)
    assert started == [0, 1]
    await h.app.delete_budget(group="tenant:*")
    await h.drain()
    assert started == [0, 1, 2, 3]


async def test_a_group_leaves_nothing_once_its_bucket_is_full(h, recorded, server, namespace):
    start = recorded(concurrency_group="tenant:{tenant}")
    await h.app.set_budget(group="tenant:*", rate=1, per=HOUR)
    for name in range(6):
        await start(name, name % 3)
    await h.drain()
    assert "usage" in stored_keys(server, namespace)
    await h.advance(2.1 * HOUR)
    assert not stored_keys(server, namespace) & BUDGET_KEYS


async def test_work_that_is_cancelled_as_its_turn_comes_leaves_nothing(
    h, recorded, declare, started, server, namespace
):
    start = recorded(concurrency_group="requests")
    await h.app.set_budget(group="requests", rate=1, per=HOUR)
    await start("first")
    cancelled = await start("cancelled")
    await h.drain()
    await declare.cancel(h.app, cancelled)
    await h.app.delete_budget(group="requests")
    await h.drain()
    assert started == ["first"]
    assert not stored_keys(server, namespace) & BUDGET_KEYS


async def test_a_line_that_no_worker_serves_rests_and_keeps_its_order(h, recorded, started):
    resting, live = (recorded(queue=queue, concurrency_group="requests") for queue in "pq")
    await h.app.set_budget(group="requests", rate=1, per=20)
    for name in range(6):
        await resting(name)
    await h.drain()
    await h.app.pause_queue("p")
    await live("live")
    await h.advance(200)
    assert started == [0, "live"]
    await counted(h.app, "parked", 4, "p", timeout=1)
    await h.advance(400)
    await h.app.resume_queue("p")
    await h.advance(200)
    assert started == [0, "live", 1, 2, 3, 4, 5]
