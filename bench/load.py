"""Make load and sum up samples. Peers' processes import this, so it needs no other package."""

import asyncio
import statistics
import time

IN_FLIGHT = 100


class WorkNotDone(Exception):
    """A figure is void, because the work that it timed was lost or is wrong."""


def expect(what, found, wanted):
    if found != wanted:
        raise WorkNotDone(f"{what}: expected {wanted!r}, found {found!r}")


async def in_flight(call, items, callers=IN_FLIGHT):
    """Await `call(item)` for every item, from that many callers, and return the results."""
    results, remaining = [None] * len(items), enumerate(items)

    async def caller():
        for place, item in remaining:
            results[place] = await call(item)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return results


async def until(condition, pause=0.002):
    while not await condition():
        await asyncio.sleep(pause)


async def median_ms(call, times=5):
    samples = []
    for _ in range(times):
        began = time.monotonic()
        await call()
        samples.append(time.monotonic() - began)
    return statistics.median(samples) * 1000


def percentiles_ms(seconds):
    ordered = sorted(seconds)
    return {
        "p50 ms": statistics.median(ordered) * 1000,
        "p99 ms": ordered[len(ordered) * 99 // 100] * 1000,
    }
