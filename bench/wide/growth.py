"""Costs that must not grow: with the number of machines stored, or with one machine's age."""

import json
from functools import partial

from bench import trials
from bench.load import expect, in_flight, median_ms
from bench.meter import Meter
from bench.wide.app import app, chat
from bench.wide.stage import Stage, machines_in, no_worker, open_conversations, stage, worker

LINE = {"role": "user", "text": "x" * 200}
SAMPLES = 100


async def stored(run):
    """10,000 to 1,000,000 idle machines, each with a timer, and sessions beside them."""
    async with no_worker() as server:
        present = 0
        for total in sorted({run.size(full) for full in (10_000, 100_000, 1_000_000)}):
            added, present = total - present, total
            with Meter(server) as filling:
                last = (await open_conversations(added))[-1]
            expect("open machines", await machines_in("open"), total)
            figures = {"dispatch/s": added / filling.seconds, "bytes": filling.bytes / added}
            async with worker() as process:
                figures |= await Stage(server, process).idle_cpu(run.pause(2))
            figures["status ms"] = await median_ms(partial(app.machine_status, last))
            figures["list ms"] = await median_ms(partial(app.list_machines, state="open"))
            beside = await trials.sessions(server, "queuety", run.size(5000), {})
            figures |= {
                "sessions/s": beside["sessions/s"],
                "Redis µs a session": beside["Redis µs"],
            }
            run.record("stored", f"{total:,} machines", figures)


async def age(run):
    """One machine's event 100 against its event 100,000, and a transcript's storage."""
    async with stage() as on:
        for table, event in (("age", "note"), ("transcript", "say")):
            (machine_id,), sent = await open_conversations(1), 0
            samples = run.size(SAMPLES, least=5)

            def send(_=None, machine_id=machine_id, event=event):
                return app.machine_event(machine_id, event, LINE)

            for full in (100, 1000, 10_000, 100_000):
                total = max(run.size(full), sent + samples)
                with on.meter() as growing:
                    await in_flight(send, range(total - sent - samples))
                with on.meter() as timed:
                    event_ms = await median_ms(send, samples)
                figures = {
                    "event ms": event_ms,
                    "Redis µs": timed.cpu_each(samples)["Redis µs"],
                    "bytes an event": (growing.bytes + timed.bytes) / (total - sent),
                    "longest call ms": max(growing.longest_ms, timed.longest_ms),
                }
                sent = total
                figures |= await _reading(machine_id, total if event == "say" else 0)
                run.record(table, f"event {total:,}", figures)


async def history(run):
    """A turn whose action reads a history of 400 KB, against one of 20 KB."""
    chats, turns = run.size(20), 10
    async with stage() as on:

        def sent():
            counts = on.server.client.info("stats")
            return counts["total_net_input_bytes"] + counts["total_net_output_bytes"]

        async def take_turns(machine_ids, lines):
            for machine_id in machine_ids:
                status = await app.machine_call(machine_id, "say", LINE)
                expect("lines of the transcript", len(status.state["transcript"]), lines + 2)

        for kilobytes in (20, 400):
            lines = kilobytes * 1000 // len(json.dumps(LINE))
            ids = [await chat.dispatch({"transcript": [LINE] * lines}) for _ in range(chats)]
            await take_turns(ids, lines)
            with on.meter() as meter:
                before = sent()
                for turn in range(1, turns + 1):
                    await take_turns(ids, lines + 2 * turn)
                moved = sent() - before
            count = chats * turns
            figures = {"turn ms": meter.seconds / count * 1000, "bytes sent": moved / count}
            run.record("history", f"{kilobytes} KB", figures | meter.cpu_each(count))


async def _reading(machine_id, lines):
    status = await app.machine_status(machine_id)
    expect("lines of the transcript", len(status.state.get("transcript", ())), lines)
    last = int(status.cursor)
    page = partial(app.machine_timeline, machine_id, 50, max(0, last - 50), with_state=False)
    return {
        "status ms": await median_ms(partial(app.machine_status, machine_id), 3),
        "action's turn ms": await median_ms(partial(app.machine_call, machine_id, "ask"), 3),
        "last page ms": await median_ms(page, 3),
        "past state ms": await median_ms(partial(app.machine_state_at, machine_id, last - 1), 3),
    }
