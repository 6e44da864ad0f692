"""Random mixes of budgets, costs and interference. A lost wake-up leaves a job unfinished."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from queuety_async import Priority, RetryAfter, WrongStatus
from tests.jobs.support import BUDGET_KEYS, size, stored_keys

MOST_RUNNING, MOST_COST = {"a": 1, "b": 2, "c": 5}, {"c": 9, "d": 6}
GROUPS, QUEUES = [*"abcd", "bucket", "slow", "unlimited"], ["p", "q"]


@pytest.mark.parametrize("seed", range(size(4, 100)))
async def test_all_work_ends_within_its_limits_and_leaves_nothing(h, server, namespace, seed):
    app, chance = h.app, random.Random(seed)
    running, in_flight, excesses = Counter(), Counter(), []

    @app.job(max_attempts=20, backoff=1)
    async def work(ctx, groups, cost):
        running.update(groups)
        in_flight.update(dict.fromkeys(groups, cost))
        excesses.extend((running - Counter(MOST_RUNNING)).keys() & MOST_RUNNING.keys())
        excesses.extend((in_flight - Counter(MOST_COST)).keys() & MOST_COST.keys())
        try:
            await asyncio.sleep(chance.random() / 500)
        finally:
            running.subtract(groups)
            in_flight.subtract(dict.fromkeys(groups, cost))
        ctx.settle(chance.randint(0, 8))
        if chance.random() < 0.05:
            raise RetryAfter(chance.randint(1, 20), group=chance.choice(groups))
        assert chance.random() > 0.05

    for group, limit in MOST_RUNNING.items():
        await app.set_budget(group=group, concurrency=limit)
    for group, limit in MOST_COST.items():
        await app.set_budget(group=group, max_cost_units=limit)
    await app.set_budget(group="bucket", rate=10)
    await app.set_budget(group="slow", rate=1, burst=6)
    jobs, cancelled = [], set()
    for _ in range(6):
        for _ in range(25):
            groups, cost = chance.sample(GROUPS, chance.randint(1, 3)), chance.randint(0, 6)
            chosen = work.with_options(
                concurrency_group=groups,
                cost_units=cost,
                queue=chance.choice(QUEUES),
                priority=chance.choice(list(Priority)),
            )
            jobs.append(await chosen.enqueue(groups, cost))
        await chance.choice([app.pause_queue, app.resume_queue])(chance.choice(QUEUES))
        await app.set_budget(queue="q", concurrency=chance.choice([None, 1, 4]))
        await h.advance(chance.randint(0, 10))
        for job in chance.sample(jobs, 4):
            with contextlib.suppress(WrongStatus):
                await job.cancel()
                cancelled.add(job)
    await asyncio.gather(*map(app.resume_queue, QUEUES))
    await h.advance(2000)

    assert excesses == []
    ended = await asyncio.gather(*(job.info() for job in jobs if job not in cancelled))
    assert [(each.status, each.waiting_for) for each in ended if each.status != "completed"] == []
    assert not stored_keys(server, namespace) & {*BUDGET_KEYS, "counts"}
