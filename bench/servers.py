"""The other servers that the benchmark starts on loopback, and a slow link to Redis."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from bench.environments import python_for
from bench.load import expect, until
from bench.processes import output_of, running
from tests.support.servers import free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find_postgres():
    """The folder of the server's programs. Debian keeps it off PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


@contextlib.asynccontextmanager
async def postgres(programs):
    """Yields the URL of a new server with default durability."""
    with tempfile.TemporaryDirectory(prefix="queuety-bench-") as folder:
        port, account = free_port(), []
        if os.geteuid() == 0:  # Postgres does not run as root.
            shutil.chown(folder, "postgres")
            account = ["runuser", "-u", "postgres", "--"]

        async def run(program, *arguments):
            await output_of(*account, programs / program, "-D", folder, *arguments, cwd=folder)

        await run("initdb", "--username=bench", "--auth=trust", "--no-sync", "--encoding=UTF8")
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -c shared_buffers=512MB"
        await run("pg_ctl", "start", "--log", "server.log", "-o", settings)
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            await run("pg_ctl", "stop", "--mode=immediate")


@contextlib.asynccontextmanager
async def temporal(program):
    """Yields the address of a dev server, which keeps everything in memory."""
    port, quiet = free_port(), asyncio.subprocess.DEVNULL
    command = [program, "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    settings = ["frontend.enableServerVersionCheck=false"]
    settings += [f"{limit}=100000" for limit in ("frontend.rps", "frontend.namespaceRPS")]
    command += [f"--dynamic-config-value={setting}" for setting in settings]
    async with running(*command, "--log-level=error", stdout=quiet, stderr=quiet) as process:

        async def is_ready():
            if process.returncode is not None:
                raise RuntimeError(f"{command} ended with {process.returncode}")
            with contextlib.suppress(RuntimeError):
                address = f"--address=127.0.0.1:{port}"
                return await output_of(program, "workflow", "count", address)

        await until(is_ready, 0.3)
        yield f"127.0.0.1:{port}"


@contextlib.asynccontextmanager
async def restate(program, fsync):
    """Yields the URL of a new server, which knows the session's virtual object under Granian."""
    node, ingress, admin, service = (free_port() for _ in range(4))
    unsynced, quiet = str(not fsync).lower(), {"stdout": asyncio.subprocess.DEVNULL}
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_LOG_SERVER__ROCKSDB_DISABLE_WAL_FSYNC": unsynced,
        "RESTATE_BIFROST__LOCAL__ROCKSDB_DISABLE_WAL_FSYNC": unsynced,
    }
    server = [program, "--listen-mode=tcp", "--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1"]
    server += [
        f"--bind-port={node}",
        "--default-num-partitions=1",
        "--log-filter=error,octocrab=off",
    ]
    granian = [python_for("restate"), "-m", "granian", "--interface=asgi", "--loop=uvloop"]
    granian += ["--host=127.0.0.1", f"--port={service}", "--http=2", "--no-log"]
    deployment = urllib.request.Request(
        f"http://127.0.0.1:{admin}/deployments",
        json.dumps({"uri": f"http://127.0.0.1:{service}"}).encode(),
        {"Content-Type": "application/json"},
    )
    async with contextlib.AsyncExitStack() as exits:
        folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="queuety-bench-"))
        processes = [
            await exits.enter_async_context(each)
            for each in (
                running(*server, f"--base-dir={folder}", env=settings, **quiet),
                running(*granian, "bench.contenders.on_restate:service", **quiet),
            )
        ]

        async def is_deployed():
            expect("exit codes", [process.returncode for process in processes], [None, None])
            with contextlib.suppress(OSError), _DIRECT.open(deployment, timeout=10):
                return True

        await until(is_deployed, 0.2)
        yield f"http://127.0.0.1:{ingress}"


class Link(NamedTuple):
    url: str
    relay: asyncio.subprocess.Process | None = None


@contextlib.asynccontextmanager
async def slow_link(server, round_trip):
    """Yields a way to `server` on which a round trip takes that many seconds longer."""
    command = [sys.executable, "-m", "bench.relay", server.port, round_trip]
    async with running(*command, stdout=asyncio.subprocess.PIPE) as relay:
        yield Link(f"redis://127.0.0.1:{int(await relay.stdout.readline())}", relay)
