"""Make one call through Python, the blocking API, HTTP and the command, at two sizes."""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from bench.load import in_flight, until
from bench.processes import output_of
from bench.wide.app import app, chat, doomed, household, regions, ticket
from bench.wide.interfaces import TIME_A_COMMAND, dashboard, read
from bench.wide.stage import stage
from queuety_async import Queuety

SAMPLES = 3
CASES = {}


class Call(NamedTuple):
    """`python` takes the app, or its blocking form."""

    python: Callable
    request: str
    command: str
    body: dict | None = None


def case(full_size, repeatable=True):
    """A case prepares work of a size, and returns the call. One that uses it up does so anew."""
    return lambda prepare: CASES.setdefault(prepare, (full_size, repeatable))


def _reading(run_id):
    return Call(
        lambda app: app.get_run(run_id).status(), f"GET runs/{run_id}", f"runs show {run_id}"
    )


def _sending(run_id, event):
    request, command = f"POST runs/{run_id}/events", f"runs send {run_id} {event}"
    return Call(lambda app: app.get_run(run_id).send(event), request, command, {"event": event})


@case(50_000)
async def finding(size):
    """50 by an indexed key, of {} runs"""
    await in_flight(lambda n: ticket.dispatch({"tenant": f"t{n % 20}"}), range(size), 500)
    return Call(
        lambda app: app.list_runs(where={"tenant": "t1"}),
        "GET runs?where.tenant=t1",
        "runs list --where tenant=t1",
    )


@case(20_000)
async def causes(size):
    """The causes of {} dead letters"""
    await doomed.enqueue_many({"number": number} for number in range(size))

    async def all_dead():
        return (await app.queue_stats()).dead == size

    await until(all_dead, 0.05)
    return Call(lambda app: app.dead_letter_counts(), "GET dead-letters/counts", "jobs causes")


@case(40)
async def chart_event(size):
    """An event that moves {} regions"""
    return _sending(await regions(size).dispatch(), "flip")


@case(1000, repeatable=False)
async def erasing(size):
    """Erasing a run and its {} children"""
    run_id = await household.dispatch({"children": size})
    await app.machine_wait(run_id, "settled")
    return Call(
        lambda app: app.get_run(run_id).delete(cascade=True),
        f"DELETE runs/{run_id}?cascade=true",
        f"runs delete {run_id} --cascade",
    )


async def _chat(lines):
    transcript = [{"text": f"{number:04} " * 40} for number in range(lines)]
    # The notes make even the shortest worth archiving.
    return await chat.dispatch({"transcript": transcript, "notes": "x" * 4000})


async def _archived_chat(lines):
    run_id = await _chat(lines)

    async def all_archived():
        info = await eager.archive_info()
        return info.runs == sum(each.count for each in await app.machine_counts())

    eager = Queuety(archive_after=0)
    async with eager.worker(queues=["unused"]):
        await until(all_archived, 0.05)
    return run_id


@case(2000)
async def long_status(size):
    """The status of a chat of {} lines"""
    return _reading(await _chat(size))


@case(2000, repeatable=False)
async def archived_status(size):
    """The same, archived at {} lines"""
    return _reading(await _archived_chat(size))


@case(2000, repeatable=False)
async def archived_event(size):
    """An event to an archived chat of {} lines"""
    return _sending(await _archived_chat(size), "note")


def _ways(http):
    async def timed(work):
        began = time.monotonic()
        await work
        return (time.monotonic() - began) * 1000

    def request(call):
        method, path = call.request.split()
        return timed(read(getattr(http, method.lower()), f"/api/{path}", json=call.body))

    async def command(call):
        printed = await output_of(sys.executable, "-c", TIME_A_COMMAND, *call.command.split())
        return float(printed.split()[-1])

    return {
        "Python ms": lambda call: timed(call.python(app)),
        "sync ms": lambda call: timed(asyncio.to_thread(call.python, app.sync)),
        "HTTP ms": request,
        "command ms": command,
    }


async def _times(ways, prepare, size, repeatable):
    call, figures = None, {}
    for name, way in ways.items():
        samples = []
        for _ in range(SAMPLES):
            call = call if call and repeatable else await prepare(size)
            samples.append(await way(call))
        figures[name] = statistics.median(samples)
    return figures


async def four_ways(run):
    """Finding, erasing, charts and the archive through each interface, at two sizes."""
    for prepare, (full, repeatable) in CASES.items():
        for size in (run.size(full // 10), run.size(full, least=2)):
            with (
                tempfile.TemporaryDirectory() as folder,
                patch.dict(os.environ, QUEUETY_ARCHIVE_URL=Path(folder).as_uri()),
            ):
                async with stage(), dashboard() as http:
                    figures = await _times(_ways(http), prepare, size, repeatable)
                    await asyncio.to_thread(app.sync.close)
            run.record("four ways", prepare.__doc__.format(f"{size:,}"), figures)
