"""An embedded app under the commands of real ASGI servers, with one process and with two."""

import asyncio
import contextlib
import os
import signal
import subprocess

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import free_port
from tests.support.waiting import eventually
from tests.web.hosts import client_for, frames

# No time limit of a server's own can end a stream before the test has given up.
COMMANDS = {
    "uvicorn": "uvicorn --port {port}",
    "hypercorn": "hypercorn --bind 127.0.0.1:{port} --graceful-timeout 600",
    "hypercorn-uvloop": "hypercorn --bind 127.0.0.1:{port} --graceful-timeout 600 -k uvloop",
    "granian": "granian --interface asgi --port {port} --loop asyncio",
    "granian-uvloop": "granian --interface asgi --port {port} --loop uvloop",
}
EMBEDDING = """
import sys
sys.modules.update(jinja2=None, uvicorn=None)
from queuety_async.web import lifespan, stream
from queuety_async.web.aiohttp import setup, stream
"""


class Service:
    def __init__(self, app, process, client, folder):
        self.app, self.process, self.client, self.folder = app, process, client, folder

    async def answers(self):
        assert self.process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return await self.client.get("/")

    async def has_workers(self, count):
        return len(await self.app.list_workers()) == count

    async def hold(self, count):
        """Start that many jobs, one in each process. Gives their ids, and the files they await."""
        query = {"folder": str(self.folder)}
        ids = [(await self.client.post("/holds", params=query)).json() for _ in range(count)]
        await eventually(lambda: len(list(self.folder.iterdir())) == count)
        return ids, list(self.folder.iterdir())

    async def figures(self):
        """By name, or for a queue's work by status."""
        page = (await self.client.get("/metrics")).text
        samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
        assert len(samples) == len({(s.name, *sorted(s.labels.items())) for s in samples})
        assert not any("pid" in sample.labels for sample in samples)
        return {s.labels.get("status", s.name.removeprefix("queuety_")): s.value for s in samples}


@pytest.fixture
async def serve(app, spawn, tmp_path_factory):
    async def start(command, processes, env=None):
        port = free_port()
        words = [*COMMANDS[command].format(port=port).split(), "--workers", processes]
        process = spawn("-m", *words, "tests.web.hosted:api", env=env, start_new_session=True)
        stack.callback(kill_group, process)
        client = await stack.enter_async_context(client_for(f"http://127.0.0.1:{port}"))
        service = Service(app, process, client, tmp_path_factory.mktemp("held"))
        await eventually(service.answers, timeout=60)
        await eventually(lambda: service.has_workers(max(processes, 1)), timeout=60)
        return service

    async with contextlib.AsyncExitStack() as stack:
        yield start


def kill_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("command", "processes", "kill"),
    [
        *((command, 2, os.kill) for command in COMMANDS),
        # Hypercorn then serves in its own process.
        ("hypercorn", 0, os.kill),
        # As systemd does.
        ("hypercorn", 1, os.killpg),
        ("granian", 1, os.killpg),
    ],
)
async def test_sigterm_ends_streams_and_drains_every_worker(app, serve, command, processes, kill):
    service = await serve(command, processes)
    ids, marks = await service.hold(max(processes, 1))
    async with service.client.stream("GET", "/stream") as response:
        arriving = frames(response)
        await anext(arriving)
        kill(service.process.pid, signal.SIGTERM)
        # A reply that was cut off, and not ended, would raise here.
        async with asyncio.timeout(30):
            assert [frame async for frame in arriving] == []
    for mark in marks:
        # One by one: a process that has stopped must not take the others with it.
        mark.unlink()
        await eventually(lambda pid=int(mark.name): has_ended(pid), timeout=60)
    await eventually(lambda: service.process.poll() is not None, timeout=60)
    results = {await app.get_job(job_id).result(timeout=5) for job_id in ids}
    assert results == {int(mark.name) for mark in marks}
    assert await service.has_workers(0)


async def test_any_process_gives_the_totals_of_all_and_the_namespaces_gauges(app, serve, tmp_path):
    service = await serve("uvicorn", 2, {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)})
    ids, marks = await service.hold(2)
    figures = await service.figures()
    assert [figures[name] for name in ("attempts_running", "running", "workers")] == [2, 2, 2]
    for mark in marks:
        mark.unlink()
    for job_id in ids:
        await app.get_job(job_id).result(timeout=20)
    figures = await service.figures()
    assert figures["attempts_total"] == figures["attempt_duration_seconds_count"] == 2
    assert (figures["attempts_running"], figures["redis_up"]) == (0, 1)

    _, [mark] = await service.hold(1)
    os.kill(int(mark.name), signal.SIGKILL)
    await eventually(lambda: not psutil.pid_exists(int(mark.name)))
    await eventually(service.answers)
    figures = await service.figures()
    assert (figures["attempts_running"], figures["attempts_total"]) == (0, 2)


def test_embedding_needs_no_graph_library_or_templates(spawn):
    process = spawn("-c", EMBEDDING, stderr=subprocess.PIPE, text=True)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
