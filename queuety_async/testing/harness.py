"""The harness: an app on its own server, with a worker that runs when the test says so."""

import asyncio
import contextlib
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from msgspec import UNSET
from msgspec.structs import replace

from queuety_async.app import Queuety, reconfigure, settings_of
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import ConfigurationError, WaitTimeout
from queuety_async.model.logs import log
from queuety_async.model.records import moment
from queuety_async.store.archive.objects import check_place
from queuety_async.store.connection.environment import ARCHIVE_URL
from queuety_async.store.connection.server import Embedded
from queuety_async.store.connection.urls import locate
from queuety_async.store.embedded.server import EmbeddedServer
from queuety_async.store.keys import check_namespace
from queuety_async.store.operations import upkeep
from queuety_async.store.store import Store
from queuety_async.worker.oversight import Oversight
from queuety_async.worker.worker import Worker

# While time moves, a handler that has run for this long is taken to be slower than the clock.
_SLOW_SECONDS = 0.5
_ON_ANOTHER_LOOP = (
    "the harness was entered on another event loop, as happens when a fixture and its test have "
    "different loops, or under a TestClient. Enter it in the test, and call the server on that "
    "loop with httpx.ASGITransport. For a sync test there is blocking_harness."
)


class Harness:
    """Handlers run during `drain` and `advance`, and while a call waits for a run or a result."""

    def __init__(self, app: Queuety, worker: Worker) -> None:
        self.app = app
        self._worker = worker
        self._shards = runtime_of(app).store.shards
        self._loop = asyncio.get_running_loop()
        self._drains = 0
        self._oversight = Oversight(worker, may_work=self._is_wanted)

    def _is_wanted(self) -> bool:
        blocking = runtime_of(self.app).blocking.store
        shards = [*self._shards, *(blocking.shards if blocking else ())]
        return self._drains > 0 or any(shard.hints.subscriptions for shard in shards)

    def _work_for_waits(self, store: Store) -> None:
        for shard in store.shards:
            shard.hints.on_listen = partial(
                self._loop.call_soon_threadsafe, self._oversight.look_for_work
            )

    @contextlib.contextmanager
    def _raising(self, wanted: bool) -> Iterator[None]:
        errors: list[BaseException] = []
        with self._oversight.hearing_of_failures(errors.append):
            yield
        if wanted and errors:
            raise errors[0]

    @property
    def now(self) -> datetime:
        """The time as the app's Redis has it."""
        return moment(self._shards[0].clock_ms())

    async def load(self, bundle: bytes) -> str:
        """Import a run that `export` gave, and return its id."""
        return await self.app.import_run(bundle)

    async def drain(self, timeout: Duration = 30, *, raise_errors: bool = False) -> None:
        """Run until nothing is due. Retries and timers that lie ahead need `advance`.

        With `raise_errors`, it then raises the first error with which a handler failed meanwhile.
        """
        with self._raising(raise_errors):
            await self._run(timeout, None)

    async def advance(
        self, duration: Duration, timeout: Duration = 30, *, raise_errors: bool = False
    ) -> None:
        """Move the clock through each timer, retry, schedule and refill in order, and drain.

        `timeout` bounds each step.
        """
        with self._raising(raise_errors):
            await self._advance(checks.milliseconds(duration, "the duration"), timeout)

    async def _advance(self, left_ms: int, timeout: Duration) -> None:
        await self._run(timeout, _SLOW_SECONDS)
        passed: set[str] = set()
        while left_ms > 0:
            if slow := self._oversight.slow_handlers() - passed:
                log.warning("clock_moved_past_running_handlers", handlers=sorted(slow))
                passed |= slow
            step_ms = int(max(1, min(left_ms, await self._oversight.next_due_in_ms())))
            await asyncio.gather(*(upkeep.shift_clock(shard, step_ms) for shard in self._shards))
            # The next reply carries the new time.
            await asyncio.gather(*(shard.clock_shift_ms() for shard in self._shards))
            left_ms -= step_ms
            await self._run(timeout, _SLOW_SECONDS)

    async def _run(self, timeout: Duration, ignore_older_than: float | None) -> None:
        seconds = checks.milliseconds(timeout, "timeout") / 1000
        if asyncio.get_running_loop() is not self._loop:
            raise ConfigurationError(_ON_ANOTHER_LOOP)
        self._drains += 1
        try:
            with anyio.fail_after(seconds):
                await self._worker.until_idle(ignore_older_than=ignore_older_than)
                await self._oversight.write_statistics()
        except TimeoutError:
            names = sorted(self._oversight.slow_handlers())
            cause = f"still running: {checks.listed(names)}" if names else "new work keeps coming"
            raise WaitTimeout(f"the app was not idle after {seconds:g} s; {cause}.") from None
        finally:
            self._drains -= 1


@contextlib.contextmanager
def _redirected(
    app: Queuety, url: str | None, namespace: str, deps: Any, archive: Any
) -> Iterator[None]:
    if runtime_of(app).open_store:
        raise ConfigurationError("the harness enters the app itself, so do not enter it first.")
    with tempfile.TemporaryDirectory(prefix="queuety-") as folder:
        own = settings_of(app).archive
        if archive is None and (own.place or os.environ.get(ARCHIVE_URL)):
            archive = Path(folder, "archive").as_uri()
        runtime = runtime_of(app)
        saved = runtime.other_loop_message, runtime.blocking.on_open
        runtime.other_loop_message = _ON_ANOTHER_LOOP
        undo = reconfigure(
            app,
            lambda: locate(url) if url else Embedded(EmbeddedServer(Path(folder), durable=False)),
            None if deps is UNSET else lambda: contextlib.nullcontext(deps),
            durability=None,
            credentials=None,
            namespace=namespace,
            archive=replace(own, place=check_place(archive)),
        )
        try:
            yield
        finally:
            undo()
            runtime.other_loop_message, runtime.blocking.on_open = saved


@contextlib.asynccontextmanager
async def harness(
    app: Queuety,
    *,
    deps: Any = UNSET,
    url: str | None = None,
    namespace: str | None = None,
    archive: Any = None,
) -> AsyncIterator[Harness]:
    """Point the app at a throwaway server, whatever its own URL, and enter it.

    `deps` becomes `ctx.deps` in place of the app's lifespan. `url` names a test server to use
    instead. The app gets a new namespace, because the harness moves that namespace's clock for
    good; give `namespace` to share one with other processes. An app that has an archive gets a
    throwaway folder for it, unless `archive` names another.
    """
    chosen = f"test-{uuid.uuid4().hex[:12]}" if namespace is None else check_namespace(namespace)
    with _redirected(app, url, chosen, deps, archive):
        async with app:
            worker = app.worker(grace=0)
            tools = Harness(app, worker)
            async with worker:
                tools._work_for_waits(runtime_of(app).store)
                runtime_of(app).blocking.on_open = tools._work_for_waits
                yield tools
