"""A new Redis, with the wide parts' app entered here and its worker in another process."""

import asyncio
import contextlib
import os
import sys
from unittest.mock import patch

import psutil

from bench.load import expect, in_flight, until
from bench.meter import Meter, redis_server
from bench.processes import running
from bench.wide.app import app, conversation

TARGET = "bench.wide.app:app"


@contextlib.asynccontextmanager
async def worker(concurrency=100, target=TARGET):
    command = [sys.executable, "-m", "queuety_async.worker", target, f"--concurrency={concurrency}"]
    async with running(*command, "--log-level=warning") as supervisor:

        async def started():
            expect("the worker's exit code", supervisor.returncode, None)
            pids = {found.pid for found in await app.list_workers()}
            return [each for each in psutil.Process(supervisor.pid).children() if each.pid in pids]

        await until(started, 0.01)
        (process,) = await started()
        try:
            yield process
        finally:
            supervisor.kill()
            process.kill()


class Stage:
    def __init__(self, server, worker):
        self.server = server
        self.worker = worker

    def meter(self):
        return Meter(self.server, client=ThisProcess, worker=self.worker)

    async def idle_cpu(self, seconds):
        with Meter(self.server, worker=self.worker) as meter:
            await asyncio.sleep(seconds)
        return meter.idle_cpu()


class ThisProcess:
    pid = os.getpid()


@contextlib.asynccontextmanager
async def no_worker(**settings):
    with redis_server(**settings) as server, patch.dict(os.environ, QUEUETY_REDIS_URL=server.url):
        async with app:
            yield server


@contextlib.asynccontextmanager
async def stage(concurrency=100):
    async with no_worker() as server, worker(concurrency) as process:
        yield Stage(server, process)


async def open_conversations(count):
    return await in_flight(lambda n: conversation.dispatch({"thread_id": n}), range(count), 500)


async def machines_in(state):
    return sum(each.count for each in await app.machine_counts() if each.current_state == state)
