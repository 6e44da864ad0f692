"""Child processes, which never outlive the block that starts them."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

import psutil

from bench.environments import python_for

ROOT = Path(__file__).parent.parent
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}


@contextlib.asynccontextmanager
async def running(*command, env=None, **options):
    # With no bytecode cache, start-up would time the compiler.
    variables = os.environ | NO_TELEMETRY | {"PYTHONDONTWRITEBYTECODE": ""} | (env or {})
    options = {"cwd": ROOT, "env": variables} | options
    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            children = psutil.Process(process.pid).children() if process.returncode is None else []
            for each in (process, *children):
                each.kill()
        await process.wait()


async def output_of(*command, **options):
    pipe = asyncio.subprocess.PIPE
    async with running(*command, stdout=pipe, stderr=pipe, **options) as process:
        output, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{errors.decode()}")
    return output.decode()


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def resident_bytes(process):
    return psutil.Process(process.pid).memory_info().rss


class Player:
    """A process of `bench.contenders`, whose `Commands` are what it can be asked."""

    def __init__(self, library, process):
        self.library = library
        self.process = process
        self.pid = process.pid

    async def ask(self, *command):
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        return await self.answer()

    async def answer(self):
        if line := await self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"a process of {self.library} ended early; its error is above.")


@contextlib.asynccontextmanager
async def player(library, url, options):
    command = [python_for(library), "-m", "bench.contenders", f"on_{library}", url]
    pipe = asyncio.subprocess.PIPE
    async with running(
        *command, json.dumps(options), stdin=pipe, stdout=pipe, limit=2**24
    ) as child:
        started = Player(library, child)
        await started.answer()
        yield started
