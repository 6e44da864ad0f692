"""One worker process: load the app, work, report its health, and drain when told to."""

import asyncio
import contextlib
import faulthandler
import gc
import importlib.util
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
import psutil

from queuety_async.app import Queuety
from queuety_async.cli.commands import point_at_options
from queuety_async.cli.loading import load_app
from queuety_async.cli.logs import configure_logging
from queuety_async.cli.workers.health import Figures, Report
from queuety_async.model.errors import ConfigurationError, StoreError
from queuety_async.model.logs import log
from queuety_async.store.background import forever
from queuety_async.worker.marks import Marks
from queuety_async.worker.oversight import Oversight
from queuety_async.worker.settings import seconds_between_heartbeats
from queuety_async.worker.worker import Worker

if TYPE_CHECKING:
    from queuety_async.telemetry.metrics import Metrics


Post = Callable[[Report | Figures], None]

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_REPORT_SECONDS, _COUNT_SECONDS, _REFRESH_SECONDS = 0.5, 1, 5
# Beyond the grace, a worker needs a few seconds to hand its work back.
HAND_BACK_SECONDS = 8
_MOST_MEMORY_AT_START = 0.8


@dataclass(frozen=True)
class Plan:
    target: str
    url: str | None
    namespace: str | None
    queues: list[str]
    concurrency: int
    threads: int
    lease: float
    grace: float
    max_memory: int | None
    burst: bool
    metrics: bool
    log_level: str
    log_format: str
    reports_backlog: bool

    @property
    def heartbeat(self) -> float:
        return seconds_between_heartbeats(self.lease)


class Supervision(NamedTuple):
    connection: Connection
    marks: Marks


class _Process:
    def __init__(
        self, plan: Plan, app: Queuety, post: Post, supervision: Supervision | None
    ) -> None:
        self._plan = plan
        self._app = app
        self._post = post
        self._worker: Worker = app.worker(
            plan.queues,
            plan.concurrency,
            plan.lease,
            plan.grace,
            threads=plan.threads,
            max_memory=plan.max_memory,
        )
        self._metrics: Metrics | None = None
        if plan.metrics:
            from queuety_async.telemetry.metrics import instrument

            self._metrics = instrument(app)
        self._stopping = asyncio.Event()
        self._supervisor = supervision.connection if supervision else None
        marks = supervision.marks if supervision else None
        self.oversight = Oversight(self._worker, marks, self._report)
        self._backlog = 0
        # Whether only a new process can work.
        self.is_spent = False

    async def serve(self) -> None:
        task = asyncio.current_task()
        assert task
        self._obey(task, self._supervisor)
        with contextlib.suppress(asyncio.CancelledError):
            async with self._app:
                self._check_memory()
                # Before any work is taken: if the first job kills the process, that is no failure
                # to start, and the supervisor must replace it.
                self._report()
                await self._run_worker()

    async def _run_worker(self) -> None:
        # The reports go on during the drain, so they are stopped outside the worker's block.
        with contextlib.ExitStack() as helpers:
            helpers.callback(self._post, Report(["the worker has stopped"], 0, is_watched=False))
            helpers.callback(forever("reports", self._keep_reporting).cancel)
            async with self._worker:
                self._report()
                if self._metrics:
                    helpers.callback(forever("metrics", self._keep_measuring).cancel)
                if self._plan.reports_backlog:
                    helpers.callback(forever("backlog", self._keep_counting).cancel)
                await self._work()

    def _obey(self, task: asyncio.Task[None], supervisor: Connection | None) -> None:
        """The first signal drains; a second hands back at once what still runs.

        A terminal or systemd signals a supervised process as well as its supervisor. So there
        only the supervisor counts signals, and sends a message at the second.
        """
        loop = task.get_loop()

        def on_signal() -> None:
            if self._stopping.is_set() and not supervisor:
                task.cancel()
            self._stopping.set()

        def on_message(connection: Connection) -> None:
            loop.remove_reader(connection.fileno())
            self._stopping.set()
            # If the supervisor has died, there is no message, and an ordinary drain follows.
            try:
                connection.recv()
                task.cancel()
            except (EOFError, OSError):
                # Nobody is left to end this process if it hangs, and this needs no interpreter.
                faulthandler.dump_traceback_later(self._plan.grace + HAND_BACK_SECONDS, exit=True)

        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, on_signal)
        if supervisor:
            loop.add_reader(supervisor.fileno(), on_message, supervisor)

    def _check_memory(self) -> None:
        limit, used = self._plan.max_memory, psutil.Process().memory_info().rss
        if limit and used > limit * _MOST_MEMORY_AT_START:
            raise ConfigurationError(
                f"--max-memory is {limit / 2**20:.0f} MiB, and the worker uses "
                f"{used / 2**20:.0f} MiB before any work. Give it more, as in 512M."
            )

    async def _work(self) -> None:
        waits: list[asyncio.Task[object]] = [asyncio.create_task(self._stopping.wait())]
        if self._plan.burst:
            waits.append(asyncio.create_task(self._worker.until_idle()))
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for wait in waits:
                wait.cancel()
        self._report()

    def _report(self) -> None:
        health = self._worker.health()
        if self._supervisor and not self._stopping.is_set():
            if self._plan.max_memory and any(each.startswith("memory") for each in health.problems):
                log.warning("worker_process_outgrew_memory", limit_bytes=self._plan.max_memory)
                self.is_spent = True
            elif hung := self.oversight.hung_handlers():
                log.error("worker_process_has_hung_handlers", handlers=hung)
                self.is_spent = True
            if self.is_spent:
                self._stopping.set()
        problems = ["the worker is stopping"] if self._stopping.is_set() else health.problems
        leases = self.oversight.leases()
        self._post(Report(problems, health.running, leases, self._backlog, self.is_spent))

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(min(_REPORT_SECONDS, self._plan.heartbeat / 2))
            self._report()

    async def _keep_counting(self) -> None:
        while True:
            with contextlib.suppress(StoreError):
                self._backlog = sum(
                    each.pending + each.running
                    for each in await self._app.list_queues()
                    if not each.paused and each.queue in (self._plan.queues or [each.queue])
                )
            await asyncio.sleep(_COUNT_SECONDS)

    async def _keep_measuring(self) -> None:
        """The registry may hold the user's own collectors, which may be slow or may raise."""
        while metrics := self._metrics:
            try:
                await metrics.refresh()
                self._post(
                    Figures(await anyio.to_thread.run_sync(list, metrics.registry.collect()))
                )
            except Exception:
                log.exception("metrics_failed")
            await asyncio.sleep(_REFRESH_SECONDS)


def _new_loop() -> asyncio.AbstractEventLoop:
    if importlib.util.find_spec("uvloop"):
        import uvloop

        return uvloop.new_event_loop()
    return asyncio.new_event_loop()


def _spare_forked_children() -> None:
    """A child with our signal handlers would ignore SIGTERM, and pass it on to this process."""
    masks: dict[int, Any] = {}

    def before() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident()))

    def in_child() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # Ctrl-C reaches the whole group, and the job that forked is to finish.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        after()

    os.register_at_fork(before=before, after_in_parent=after, after_in_child=in_child)


def run(plan: Plan, post: Post, supervision: Supervision | None = None) -> int:
    """Returns the exit code."""
    app = point_at_options(load_app(plan.target), plan.url, plan.namespace)
    # Otherwise each full collection walks everything that was imported, and holds up the loop.
    gc.collect()
    gc.freeze()
    configure_logging(plan.log_level, plan.log_format)
    _spare_forked_children()
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        process = _Process(plan, app, post, supervision)
        serving = runner.get_loop().create_task(process.serve())
        while not serving.done():
            # asyncio stops the loop when any task raises one of these, a handler's own included.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(serving)
        serving.result()
        code = os.EX_TEMPFAIL if process.is_spent else 0
        if process.oversight.has_handlers_on_the_loop():
            # They ignore cancellation, and asyncio would wait for them for ever.
            sys.stdout.flush()
            logging.shutdown()
            os._exit(code)
    return code
