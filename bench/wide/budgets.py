"""Budgets that are full: how closely a backlog follows a bucket, and what parked work costs."""

from bench.load import expect, in_flight, until
from bench.wide.app import app, for_tenant, metered, noop
from bench.wide.stage import stage


async def _drained():
    stats = await app.queue_stats()
    return not (stats.pending or stats.running)


async def bucket(run):
    """A backlog's drain rate against its token bucket's."""
    for rate in (run.size(200, least=20), run.size(2000, least=40)):
        burst = rate // 10
        count = burst + round(rate * run.pause(3))
        async with stage() as on:
            await app.set_budget(group="provider", rate=rate, burst=burst)
            with on.meter() as meter:
                jobs = await metered.enqueue_many([{"number": n} for n in range(count)])
                await jobs[-1].result()
            started_at = await in_flight(lambda job: job.result(), jobs)
        reached = (count - burst) / (max(started_at) - min(started_at))
        figures = {"% of the rate": reached / rate * 100, **meter.cpu_each(count)}
        run.record("bucket", f"{rate:,} jobs/s", figures)


async def parked(run):
    """Unrelated jobs beside 10,000 groups with 100,000 parked jobs."""
    for groups in (0, run.size(1000), run.size(10_000)):
        async with stage() as on:
            figures = await _beside_parked(run, on, groups)
        run.record("parked", f"{groups:,} groups, {10 * groups:,} jobs parked", figures)


async def _beside_parked(run, on, groups):
    count, unrelated = 10 * groups, run.size(20_000)
    # Each tenant's first job empties its bucket, and its other ten wait.
    await app.set_budget(group="tenant:*", rate=1, per=86_400)
    with on.meter() as parking:
        await for_tenant.enqueue_many([{"tenant": n % groups} for n in range(count + groups)])
        await until(_drained, 0.02)
    expect("parked jobs", (await app.queue_stats()).parked, count)
    figures = await on.idle_cpu(run.pause(2))
    with on.meter() as beside:
        jobs = await noop.enqueue_many([{"number": n} for n in range(unrelated)])
        await until(_drained, 0.005)
    expect("the last job's result", await jobs[-1].result(), unrelated - 1)
    figures["unrelated jobs/s"] = unrelated / beside.seconds
    figures["Redis µs an unrelated job"] = beside.cpu_each(unrelated)["Redis µs"]
    if not groups:
        return figures

    async def all_ran():
        stats = await app.queue_stats()
        return not (stats.parked or stats.pending or stats.running)

    with on.meter() as releasing:
        await app.delete_budget(group="tenant:*")
        await until(all_ran, 0.02)
    expect("dead letters", (await app.queue_stats()).dead, 0)
    return figures | {
        "Redis µs to park": parking.cpu_each(count)["Redis µs"],
        "Redis µs to release and run": releasing.cpu_each(count)["Redis µs"],
        "bytes parked": parking.bytes / count,
        "longest call ms": max(parking.longest_ms, releasing.longest_ms),
    }
