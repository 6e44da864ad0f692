"""One round of jobs or of sessions for one library. Each fails unless all the work was done."""

import asyncio
import contextlib
import statistics

from bench.load import IN_FLIGHT, expect, percentiles_ms
from bench.meter import Meter
from bench.processes import player
from bench.servers import Link

WITHOUT_WORKER = ("langgraph", "dbos", "restate")


async def jobs(server, library, count, options, *, link=None, drain_only=False):
    (url, relay), warm = link or Link(server.url), min(count, 2 * IN_FLIGHT)
    stored, few = warm + count, max(10, count // 60)
    async with player(library, url, options) as client:
        await client.ask("enqueue", 0, warm, IN_FLIGHT)
        with Meter(server) as filling:
            seconds = await client.ask("enqueue", warm, count, IN_FLIGHT)
        expect("queued jobs", await client.ask("unfinished"), stored)
        async with player(library, url, options) as worker:
            with Meter(server, worker=worker, relay=relay) as draining:
                await worker.ask("work")
                drained_in = await worker.ask("finish", stored)
            cpu = draining.cpu_each(stored)
            figures = {
                "drain/s": stored / drained_in,
                "enqueue/s, 100 callers": count / seconds,
                "Redis µs": filling.cpu_each(count)["Redis µs"] + cpu["Redis µs"],
                "worker µs": cpu["worker µs"],
                "bytes queued": filling.bytes / count,
            } | draining.busy("relay")
            if drain_only:
                return figures
            sent_at = await client.ask("trickle", stored, few)
            started_at = await worker.ask("start_times", stored, few)
        figures |= percentiles_ms(b - a for a, b in zip(sent_at, started_at, strict=True))
        alone = 10 * few
        figures["enqueue/s, 1 caller"] = alone / await client.ask("enqueue", 0, alone, 1)
        figures["enqueue/s, bulk"] = count / await client.ask("enqueue_in_bulk", alone, count)
        expect("queued jobs", await client.ask("unfinished"), alone + count)
    return figures


async def _drain(server, library, options, count):
    """Returns the figures, and when each job started."""
    async with player(library, server.url, options) as worker:
        with Meter(server, worker=worker) as draining:
            await worker.ask("work")
            seconds = await worker.ask("finish", count)
        figures = {"drain/s": count / seconds, **draining.cpu_each(count)}
        return figures, await worker.ask("start_times", 0, count)


async def sync_jobs(server, library, count, options):
    warm = min(count, 2 * IN_FLIGHT)
    async with player(library, server.url, options) as client:
        await client.ask("enqueue_blocking", 0, warm)
        seconds = await client.ask("enqueue_blocking", warm, count)
        expect("queued jobs", await client.ask("unfinished"), warm + count)
    figures, _ = await _drain(server, library, options, warm + count)
    return figures | {"enqueue/s, 1 caller": count / seconds}


async def keyed_jobs(server, library, keys, options):
    """Ten jobs for each key."""
    options, count = options | {"keys": keys}, 10 * keys
    async with player(library, server.url, options) as client:
        with Meter(server) as filling:
            seconds = await client.ask("enqueue_in_bulk", 0, count)
    figures, started_at = await _drain(server, library, options, count)
    if options.get("ordered"):
        early = sum(
            later < first for first, later in zip(started_at, started_at[keys:], strict=False)
        )
        expect("jobs that started out of order", early, 0)
    left = [key for part in ("index", "counts") for key in server.client.keys(f"*:{part}")]
    expect("keys that the order left behind", left, [])
    return figures | {"enqueue/s, bulk": count / seconds, "bytes queued": filling.bytes / count}


async def bulk_jobs(server, library, count, options, *, link):
    """Half are enqueued in bulk and half by many callers, and then all are drained."""
    half = count // 2
    async with player(library, link.url, options) as client:
        await client.ask("enqueue", 0, 1, 1)
        in_bulk = await client.ask("enqueue_in_bulk", 1, half)
        by_callers = await client.ask("enqueue", 1 + half, half, 10 * IN_FLIGHT)
        expect("queued jobs", await client.ask("unfinished"), stored := 1 + 2 * half)
    async with player(library, link.url, options) as worker:
        # Past the time of the last timed job.
        await asyncio.sleep(0.5)
        await worker.ask("work")
        drained_in = await worker.ask("finish", stored)
    return {
        "drain/s": stored / drained_in,
        "enqueue/s, bulk": half / in_bulk,
        "enqueue/s, 1,000 callers": half / by_callers,
    }


async def sessions(server, library, count, options, *, link=None, callers=IN_FLIGHT):
    """`server` is the Redis to meter, or None if the library uses none."""
    url, relay = link or Link(server.url)
    warm, worker = min(-(-count // 4), 2 * max(callers, IN_FLIGHT)), None
    async with contextlib.AsyncExitStack() as exits:
        client = await exits.enter_async_context(player(library, url, options))
        if library not in WITHOUT_WORKER:
            worker = await exits.enter_async_context(player(library, url, options))
            await worker.ask("work")
        await client.ask("sessions", 0, warm, callers)
        with Meter(server, client=client, worker=worker, relay=relay) as meter:
            seconds = await client.ask("sessions", warm, count, callers)
        expect("completed sessions", await client.ask("completed_sessions"), warm + count)
    figures = {"sessions/s": count / seconds, **meter.cpu_each(count), **meter.busy("relay")}
    return figures | ({"bytes": meter.bytes / count} if server else {})


async def alternate(entrants, rounds):
    """Give each entrant a turn in each round, in an order that flips. Returns the medians."""
    samples = {name: [] for name in entrants}
    for number in range(rounds):
        for name in list(entrants)[:: -1 if number % 2 else 1]:
            samples[name].append(await entrants[name]())
    return {name: _medians(taken) for name, taken in samples.items()}


def _medians(taken):
    figures = {column: statistics.median(each[column] for each in taken) for column in taken[0]}
    if len(taken) > 1:
        rates = [next(iter(each.values())) for each in taken]
        figures["spread %"] = (max(rates) - min(rates)) / statistics.median(rates) * 100
    return figures
