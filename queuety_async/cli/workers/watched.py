"""One worker process as its supervisor sees it, and what is done when it freezes.

While it is frozen its leases are renewed for it, until the handler that holds it up is past its
timeout. It is then killed. That handler is charged a timeout, and the rest go on at no cost.
If several could be the cause, they become suspects and run one at a time. One that is among the
possible causes again in its turn is accused, and next runs alone.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Pipe

import psutil

from queuety_async.cli.workers.health import Refusal, Report
from queuety_async.cli.workers.process import Plan
from queuety_async.model.logs import log
from queuety_async.store.operations.tasks import Finding
from queuety_async.worker import standby
from queuety_async.worker.marks import ON_THE_LOOP, Mark, Marks

_SAMPLE_SECONDS, _LEAST_FROZEN_SECONDS = 0.2, 2


class Watched:
    def __init__(self, plan: Plan) -> None:
        self.connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            self._marks = Marks(shared.fileno(), plan.concurrency)
            files = [theirs.fileno(), shared.fileno()]
            command = [sys.executable, "-m", f"{__package__}.child", *map(str, files)]
            self.process = subprocess.Popen(command, pass_fds=files)
        # A signal to the whole group may have ended it already; that is seen when it is polled.
        with contextlib.suppress(ConnectionError):
            self.connection.send(plan)
        self.started_at = self._heard_at = time.monotonic()
        self.report: Report | None = None
        self.refusal: Refusal | None = None
        self.has_hung = False
        self._plan = plan
        self._exits = contextlib.ExitStack()
        self._exits.callback(self.connection.close)
        self._exits.enter_context(standby.looking(self._look, plan.heartbeat))

    def hear(self, report: Report) -> None:
        self.report, self._heard_at = report, time.monotonic()

    def close(self) -> None:
        self._exits.close()

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            for each in psutil.Process(self.process.pid).children(recursive=True):
                each.kill()
        self.process.kill()

    def _look(self) -> None:
        report, heard_at, plan = self.report, self._heard_at, self._plan
        if not report or not report.is_watched:
            return
        try:
            process = psutil.Process(self.process.pid)
            # One that a debugger or a signal has stopped is not ours to keep or to end.
            if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                self._heard_at = time.monotonic()
                return
            # Also while it reports: among busy threads, that takes far fewer turns than a renewal.
            if self._marks.running():
                is_silent = time.monotonic() - heard_at > plan.heartbeat
                standby.renew_if_late(report.leases, plan.heartbeat, is_silent)
            if time.monotonic() - heard_at > max(plan.lease, _LEAST_FROZEN_SECONDS):
                causes = self._possible_causes(process)
                overdue = not causes or min(each.deadline for each in causes) < time.monotonic()
                if overdue and heard_at == self._heard_at and self.process.returncode is None:
                    self._end(report, causes)
        except psutil.NoSuchProcess:
            pass

    def _possible_causes(self, process: psutil.Process) -> list[Mark]:
        causes, busiest = self._marks.running(), _busiest_thread(process)
        blamed = self._marks.loop_blamed_since(time.monotonic() - self._plan.heartbeat - 1)
        clues: list[Callable[[Mark], bool]] = [
            lambda mark: mark.ref == blamed,
            lambda mark: blamed is not None and mark.thread == ON_THE_LOOP,
            lambda mark: mark.thread == busiest,
        ]
        for clue in clues:
            causes = list(filter(clue, causes)) or causes
        return causes

    def _end(self, report: Report, causes: list[Mark]) -> None:
        findings: dict[str, Finding] = {mark.ref: "cleared" for mark in self._marks.running()}
        for each in causes:
            doubted: Finding = "accused" if each.on_trial else "suspect"
            findings[each.ref] = "hung" if len(causes) == 1 else doubted
        log.error("worker_process_hung", pid=self.process.pid, tasks=[c.ref for c in causes][:20])
        # With no cause in sight the leases run out, which counts as a crash.
        standby.give_up(report.leases if causes else [], findings)
        self.has_hung = True
        self.kill()


def _busiest_thread(process: psutil.Process) -> int | None:
    """The thread that uses nearly all the CPU time that the process gets, if there is one."""
    try:
        before = {each.id: each.user_time + each.system_time for each in process.threads()}
        time.sleep(_SAMPLE_SECONDS)
        used = {t.id: t.user_time + t.system_time - before.get(t.id, 0) for t in process.threads()}
    except psutil.AccessDenied:
        return None
    thread = max(used, key=used.__getitem__)
    if used[thread] < max(0.7 * sum(used.values()), _SAMPLE_SECONDS / 10):
        return None
    return ON_THE_LOOP if thread == process.pid else thread
