"""What a worker's loops and tasks share while it runs."""

import asyncio
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Literal, Protocol, cast

from queuety_async.jobs.statistics import Tally
from queuety_async.kernel.handlers.handler import Runnable
from queuety_async.kernel.runtime import Runtime
from queuety_async.model.logs import log
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import Lane
from queuety_async.worker.loops.full_server import FullServer
from queuety_async.worker.marks import Marks
from queuety_async.worker.settings import WorkerSettings
from queuety_async.worker.threads import Threads
from queuety_async.worker.trials import Trials

# An attempt that ends sooner than this needs no timer, and notes its start as it commits.
_YOUNG_SECONDS = 0.02
_MOST_REVOKED = 4096


class Claimed(Protocol):
    """What the loops know of a task."""

    shard: Shard
    lane: Lane
    ref: str
    resumption: str
    in_handler: bool
    runner: asyncio.Task[None]

    def abandon(self) -> None: ...

    def give_way(self) -> None: ...

    def seconds_overdue(self) -> float: ...


class Calling(Claimed, Protocol):
    """One whose handler has been called."""

    @property
    def handler(self) -> Runnable: ...

    def elapsed_us(self) -> int: ...

    def linger(self) -> None: ...

    def stop(self, reason: Literal["timeout", "revoked"]) -> None: ...

    async def is_wanted(self) -> bool: ...


class WorkerCore:
    def __init__(self, runtime: Runtime, settings: WorkerSettings) -> None:
        self.runtime = runtime
        self.settings = settings
        self.store = runtime.store
        self.loop = self.store.loop
        self.token = self._new_token()
        self.running: set[Claimed] = set()
        self.lingering: dict[str, set[Calling]] = {}
        # Resumed tasks of a lost lease, which may have taken the waiter of their successor.
        self.doubtful: set[Claimed] = set()
        self.revoked = OrderedDict[str, None]()
        self.started = 0
        self.tally = Tally()
        self.slow_handlers: deque[str] = deque(maxlen=5)
        self.reported_missing: set[tuple[str, ...]] = set()
        self.trials = Trials(self.running, lambda: self.slot_freed())
        self.threads = Threads(settings.threads, runtime.lent_thread)
        self.marks: Marks | None = None
        self.full_server = FullServer(self.store.shards)
        self.note_parked: list[Callable[..., None]] = []
        self.ticked_at = time.monotonic()
        self.slot_freed: Callable[[], None] = lambda: None
        self.lease_taken: Callable[[], None] = lambda: None
        self.on_failure: Callable[[BaseException], None] = lambda error: None
        self.on_new_token: list[Callable[[], None]] = []
        self._young: list[Calling] = []

    def _new_token(self) -> str:
        # It starts with the sender, so that Redis can revoke it after losing that sender's writes.
        return f"{self.store.sender}-{secrets.token_hex(3)}"

    def lose_lease(self, token: str) -> None:
        """Others may be running this token's tasks by now, so drop them all and start afresh."""
        if token == self.token:
            log.warning("lease_lost", worker=token, abandoned=len(self.running))
            self.token = self._new_token()
            self.doubtful.update(task for task in self.running if task.resumption)
            self.abandon_all()
            for notify in self.on_new_token:
                notify()

    def overdue(self, seconds: float) -> list[Calling]:
        """The tasks whose handlers are still running this long after their timeouts."""
        late = [task for task in list(self.running) if task.seconds_overdue() > seconds]
        return cast(list[Calling], late)

    def stuck(self) -> list[Calling]:
        return self.overdue(self.settings.heartbeat)

    def abandon_all(self) -> None:
        for task in list(self.running):
            task.abandon()

    def watch(self, work: Calling) -> None:
        """Call `linger` on the work if its handler is still running in a moment."""
        if not self._young:
            self.loop.call_later(_YOUNG_SECONDS, self._age)
        self._young.append(work)

    def _age(self) -> None:
        young, self._young = self._young, []
        for work in young:
            if work.in_handler:
                if work.elapsed_us() < _YOUNG_SECONDS * 500_000:
                    self.watch(work)
                else:
                    work.linger()

    def revoke(self, ref: str) -> None:
        """Work that has yet to linger, or even to be claimed, finds the ref when it does."""
        self.revoked[ref] = None
        if len(self.revoked) > _MOST_REVOKED:
            self.revoked.popitem(last=False)
        for work in self.lingering.get(ref, ()):
            work.stop("revoked")
