"""Serve what the worker processes last reported.

A thread answers, so the check still replies, and says so, when an event loop is blocked.
"""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any

from queuety_async.model.errors import ConfigurationError
from queuety_async.model.logs import log
from queuety_async.worker.standby import Lease

if TYPE_CHECKING:
    from prometheus_client import Metric


_LEAST_SILENCE_SECONDS = 2


@dataclass(frozen=True)
class Report:
    problems: list[str]
    running: int
    leases: list[Lease] = field(default_factory=list)
    # The work that is due or running in its queues, on any worker.
    backlog: int = 0
    is_spent: bool = False
    # Whether silence from now on means that it has hung.
    is_watched: bool = True


@dataclass(frozen=True)
class Figures:
    metrics: "list[Metric]"


@dataclass(frozen=True)
class Refusal:
    """Why a process could not work."""

    message: str
    code: int


class Board:
    """The latest report of each process. One older than `longest_silence` means a stuck loop."""

    def __init__(self, count: int, longest_silence: float) -> None:
        self._count = count
        self._latest: dict[int, tuple[float, Report]] = {}
        self._figures: dict[int, Figures] = {}
        self._longest_silence = max(longest_silence, _LEAST_SILENCE_SECONDS)

    def post(self, slot: int, news: Report | Figures) -> None:
        if isinstance(news, Figures):
            self._figures[slot] = news
        else:
            self._latest[slot] = (time.monotonic(), news)

    def clear(self, slot: int) -> None:
        self._latest.pop(slot, None)
        self._figures.pop(slot, None)

    def verdict(self, only_stuck: bool) -> dict[str, Any]:
        problems, running = [], 0
        missing = (time.monotonic(), Report(["not started"], 0))
        latest = dict.fromkeys(range(self._count), missing) | self._latest
        for slot, (posted_at, report) in sorted(latest.items()):
            found = [] if only_stuck else report.problems
            silent = time.monotonic() - posted_at
            if report.is_watched and silent > self._longest_silence:
                found = [f"the event loop has been blocked for {silent:.0f} s"]
            prefix = f"process {slot}: " if len(latest) > 1 else ""
            problems += [prefix + problem for problem in found]
            running += report.running
        return {"healthy": not problems, "problems": problems, "running": running}

    def metrics(self) -> "dict[int, list[Metric]]":
        return {slot: each.metrics for slot, each in self._figures.copy().items()}


@contextlib.contextmanager
def serving(board: Board, host: str, port: int, with_metrics: bool) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in ("/health", "/live"):
                verdict = board.verdict(only_stuck=path == "/live")
                status = 200 if verdict["healthy"] else 503
                self._reply(status, "application/json", json.dumps(verdict).encode())
            elif path == "/metrics" and with_metrics:
                from queuety_async.telemetry.metrics import CONTENT_TYPE, render_processes

                self._reply(200, CONTENT_TYPE, render_processes(board.metrics()))
            else:
                self._reply(404, "text/plain", b"not found\n")

        def _reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: Any) -> None:
            """Probes come every few seconds, and would drown the log."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConfigurationError(
            f"the health check cannot listen on {host}:{port}: {error.strerror}."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("health_listening", host=host, port=server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
