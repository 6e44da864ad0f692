"""The other servers that the benchmark starts on loopback, and a slow link to Redis."""

import asyncio
import contextlib
import os
import queue
import shutil
import socket
import socketserver
import tempfile
import threading
import time
from pathlib import Path

from bench.load import until
from bench.processes import output_of, running
from tests.support.servers import free_port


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


def _relay(source, sink, delay):
    """One thread reads and another writes, so that delays overlap as they do on a wire."""
    on_the_wire = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_wire.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    writer = threading.Thread(target=deliver, daemon=True)
    writer.start()
    with contextlib.suppress(OSError):
        while data := source.recv(2**20):
            on_the_wire.put((time.monotonic() + delay, data))
    on_the_wire.put(None)
    writer.join()


@contextlib.contextmanager
def slow_link(server, round_trip):
    """Yields a URL of `server` through which a round trip takes that many seconds longer."""

    class Link(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as upstream:
                back = (upstream, self.request, round_trip / 2)
                threading.Thread(target=_relay, args=back, daemon=True).start()
                _relay(self.request, upstream, round_trip / 2)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
