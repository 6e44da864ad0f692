"""Much going on at once, and how promptly news arrives."""

import asyncio
import time

from bench.load import expect, in_flight, percentiles_ms, until
from bench.processes import resident_bytes
from bench.wide.app import app, sleeper, speaker, thinker
from bench.wide.stage import machines_in, open_conversations, stage


async def slow(run):
    """1,000 and 10,000 slow actions at once on one worker."""
    for count in (run.size(1000), run.size(10_000)):
        await _slow_actions(run, count, run.pause(3))


async def _slow_actions(run, count, seconds):
    async with stage(concurrency=count) as on:
        sizes = [resident_bytes(on.worker)]

        async def all_done():
            sizes.append(resident_bytes(on.worker))
            return await machines_in("done") == count

        with on.meter() as meter:
            ids = await in_flight(lambda _: thinker.dispatch({"seconds": seconds}), range(count))
            await until(all_done, 0.05)
        states = [status.state for status in await in_flight(app.machine_status, ids)]
    first_end = min(state["ended"] for state in states)
    figures = {
        "running at once": sum(state["began"] < first_end for state in states),
        "seconds beyond the sleep": meter.seconds - seconds,
        "worker bytes": (max(sizes) - sizes[0]) / count,
    }
    run.record("slow", f"{count:,} actions", figures | meter.cpu_each(count))


async def waiters(run):
    """Thousands of waiters and watchers, their connections, and the time to wake them."""
    for count in (run.size(500), run.size(5000)):
        await _waiters(run, count)


async def _waiters(run, count):
    async with stage() as on:
        ids, watching = await open_conversations(count), set()

        async def watch(machine_id):
            async for event in app.machine_watch(machine_id):
                watching.add(machine_id)
                last = event
            return last.state_name

        async def wait(machine_id):
            return (await app.machine_wait(machine_id)).current_state

        async def all_watching():
            return len(watching) == count

        ends = asyncio.gather(*map(wait, ids), *map(watch, ids))
        await until(all_watching, 0.02)
        figures = {"connections, with the worker's": len(on.server.client.client_list()) - 1}
        figures |= await on.idle_cpu(run.pause(2))
        with on.meter() as meter:
            await in_flight(lambda machine_id: app.machine_event(machine_id, "close"), ids)
            expect("the state that they saw", set(await ends), {"closed"})
    figures |= {"end and wake all, s": meter.seconds} | meter.cpu_each(count)
    run.record("waiters", f"{count:,} waiters and {count:,} watchers", figures)


async def timers(run):
    """How late a waiter sees a timer fire."""
    spread = run.pause(2)

    async def lateness(seconds):
        due = time.monotonic() + seconds
        await app.machine_wait(await sleeper.dispatch({"seconds": seconds}))
        return time.monotonic() - due

    async def one_of(number, count):
        await asyncio.sleep(spread * number / count)
        return await lateness(0.1 + number % 5 / 10)

    async with stage():
        for count in (run.size(100, least=2), run.size(1000, least=3)):
            late = await asyncio.gather(*(one_of(number, count) for number in range(count)))
            figures = percentiles_ms(late) | {"worst ms": max(late) * 1000}
            run.record("timers", f"{count:,} timers in {spread:g} s", figures)


async def chunks(run):
    """A chunk's way from an action to a watcher in another process."""
    each = run.size(100, least=5)

    async def listen(number):
        await asyncio.sleep(number / 5000)
        machine_id = await speaker.dispatch({"chunks": each, "pause": 0.02})
        await app.machine_event(machine_id, "go")
        watch = app.machine_watch(machine_id, kinds=["chunk"])
        return [time.monotonic() - float(chunk.text) async for chunk in watch]

    async with stage() as on:
        for streams in (1, run.size(100, least=2)):
            with on.meter() as meter:
                heard = await asyncio.gather(*map(listen, range(streams)))
            delays = [delay for stream in heard for delay in stream]
            expect("chunks", len(delays), streams * each)
            figures = percentiles_ms(delays) | {"Redis µs": meter.cpu_each(len(delays))["Redis µs"]}
            run.record("chunks", f"{streams} at once, 50 chunks/s each", figures)
