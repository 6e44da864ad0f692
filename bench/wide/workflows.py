"""Workflows: a chain of steps, and one wide fan-out."""

import asyncio
import contextlib

from bench.load import expect, in_flight
from bench.processes import resident_bytes
from bench.wide.app import STEPS, app, chain, doubling
from bench.wide.stage import stage


async def steps(run):
    """Steps a second of a ten-step workflow."""

    async def one(_):
        status = await app.workflow_wait(await chain.dispatch({"count": 0}))
        return status.state["count"]

    async with stage() as on:
        for callers, count in ((1, run.size(200)), (100, run.size(3000))):
            with on.meter() as meter:
                counted = await in_flight(one, range(count), callers)
            expect("the steps that each workflow ran", set(counted), {STEPS})
            figures = {"steps/s": count * STEPS / meter.seconds, **meter.cpu_each(count * STEPS)}
            figures["bytes a workflow"] = meter.bytes / count
            run.record("steps", f"{callers} in flight", figures)


@contextlib.asynccontextmanager
async def _sampled(read):
    """Yields a list that gains a reading every 50 ms, and one at each end."""
    readings = [read()]

    async def sample():
        while True:
            await asyncio.sleep(0.05)
            readings.append(read())

    sampler = asyncio.create_task(sample())
    try:
        yield readings
    finally:
        sampler.cancel()
    readings.append(read())


async def for_each(run):
    """One for_each over 1,000 to 100,000 items."""
    for count in sorted({run.size(full) for full in (1000, 10_000, 100_000)}):
        async with stage() as on:
            run.record("for_each", f"{count:,} items", await _fan_out(on, count))


async def _fan_out(on, count):
    redis_before = on.server.client.info("memory")["used_memory"]
    async with _sampled(lambda: resident_bytes(on.worker)) as worker_sizes:
        with on.meter() as meter:
            done = await app.workflow_wait(await doubling.dispatch({"items": list(range(count))}))
    outputs = [each["output"]["doubled"] for each in done.state["doubled"]["results"]]
    expect("every item has its output", outputs == list(range(0, 2 * count, 2)), True)
    redis_peak = on.server.client.info("memory")["used_memory_peak"]
    return {
        "seconds": meter.seconds,
        "items/s": count / meter.seconds,
        **meter.cpu_each(count),
        "Redis peak MB": (redis_peak - redis_before) / 1e6,
        "worker peak MB": (max(worker_sizes) - worker_sizes[0]) / 1e6,
        "longest call ms": meter.longest_ms,
    }
