"""The debugger's pages, the HTTP API, event streams and commands, over a store that is full."""

import asyncio
import contextlib
import json
import re
import secrets
import sys
import time
from functools import partial

import aiohttp

from bench.load import expect, in_flight, median_ms, percentiles_ms, until
from bench.processes import output_of, running
from bench.wide.app import app, speaker
from bench.wide.growth import LINE
from bench.wide.stage import TARGET, open_conversations, stage
from tests.support.servers import free_port

# OLD is the machine with the long timeline, HALF its middle event, and NEW any other machine.
PATHS = [
    "/machines/OLD",
    "/machines/OLD?at=HALF",
    "/api/machines",
    "/api/machines?state=closed",
    "/api/machine-counts",
    "/api/queues",
    "/api/machines/OLD",
    "/api/machines/OLD/timeline?offset=HALF",
    "/api/machines/OLD/state?at=HALF",
    "/api/machines/OLD/trace",
    "/api/machines/OLD/stream",
    "/api/machines/OLD/stream?detail=events",
]
COMMANDS = [
    "machines list",
    "machines list --status completed",
    "machines counts",
    "machines show OLD",
    "machines timeline OLD --after HALF",
    "machines timeline OLD --all",
    "machines state-at OLD HALF",
    "machines trace OLD",
    "machines watch OLD",
    "machines send NEW note",
    "queues list",
    "jobs list",
    "jobs stats",
    "diagram OLD",
]
TIME_A_COMMAND = """
import sys, time
from queuety_async.cli.main import main
began = time.monotonic()
failure = main(sys.argv[1:], standalone_mode=False)
print("\\n", (time.monotonic() - began) * 1000)
sys.exit(failure)
"""


@contextlib.asynccontextmanager
async def dashboard():
    """Yields a client of `queuety dashboard`."""
    port, token = free_port(), secrets.token_hex(16)
    command = [sys.executable, "-m", "queuety_async", "dashboard", "--app", TARGET, "--port", port]
    variables, quiet = {"QUEUETY_DASHBOARD_TOKEN": token}, asyncio.subprocess.DEVNULL
    async with (
        running(*command, env=variables, stdout=quiet) as process,
        aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            raise_for_status=True,
        ) as http,
    ):

        async def answers():
            expect("the dashboard's exit code", process.returncode, None)
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await read(http.get, "/api/queues")

        await until(answers, 0.05)
        yield http


async def read(method, path, **options):
    async with method(path, **options) as reply:
        return await reply.read()


async def _long_conversation(events):
    (machine_id,), cursor = await open_conversations(1), 0
    while cursor < events:
        await app.machine_event(machine_id, "say", LINE)
        cursor = int((await app.machine_call(machine_id, "ask")).cursor)
    await app.machine_event(machine_id, "close")
    return machine_id


async def _answer_times(http, machines, events):
    """Milliseconds by path and by command."""
    names = {"OLD": await _long_conversation(events), "HALF": str(events // 2)}
    names["NEW"] = (await open_conversations(machines))[-1]

    def filled(text):
        return re.sub("|".join(names), lambda found: names[found[0]], text)

    times = {}
    for path in PATHS:
        times[f"`GET {path}`"] = await median_ms(partial(read, http.get, filled(path)), 3)
    for command in COMMANDS:
        printed = await output_of(sys.executable, "-c", TIME_A_COMMAND, *filled(command).split())
        times[f"`queuety {command}`"] = float(printed.split()[-1])
    return times


async def interfaces(run):
    """Pages, API calls and commands, with 100,000 machines and a 10,000-event timeline."""
    columns = {}
    for full in (10_000, 100_000):
        machines, events = run.size(full), run.size(full // 10, least=10)
        async with stage(), dashboard() as http:
            title = f"ms at {machines:,} machines, {events:,} events"
            columns[title] = await _answer_times(http, machines, events)
    for row in columns[title]:
        run.record("interfaces", row, {title: times[row] for title, times in columns.items()})


async def http(run):
    """Events sent over HTTP, and a chunk's way to a reader of server-sent events."""

    async def post(machine_id):
        began, body = time.monotonic(), {"event": "note", "payload": LINE}
        await read(client.post, f"/api/machines/{machine_id}/events", json=body)
        return time.monotonic() - began

    async def listen(number):
        await asyncio.sleep(number / 5000)
        machine_id, delays = await speaker.dispatch({"chunks": each, "pause": 0.02}), []
        async with client.get(f"/api/machines/{machine_id}/stream") as reply:
            await app.machine_event(machine_id, "go")
            async for line in reply.content:
                if line.startswith(b'data: {"text"'):
                    delays.append(time.monotonic() - float(json.loads(line[6:])["text"]))
        expect("chunks", len(delays), each)
        return delays

    each, many = run.size(100, least=5), run.size(100, least=2)
    async with stage(), dashboard() as client:
        for callers, count in ((1, run.size(1000)), (many, run.size(5000, least=2))):
            ids = await open_conversations(count)
            began = time.monotonic()
            figures = percentiles_ms(await in_flight(post, ids, callers))
            figures["events/s"] = count / (time.monotonic() - began)
            run.record("http", f"POST an event, {callers} at once", figures)
        for streams in (1, many):
            heard = await asyncio.gather(*map(listen, range(streams)))
            figures = percentiles_ms(delay for delays in heard for delay in delays)
            run.record("http", f"a chunk by server-sent events, {streams} at once", figures)
