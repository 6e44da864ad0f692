"""Renew a worker's leases from outside its event loop, when its own heartbeats are late.

They are late when a handler blocks or starves the loop, or has filled the way to Redis. A thread of
the worker does this; and so does a supervisor, for when a handler holds the interpreter lock.
"""

import _thread
import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import anyio

from queuety_async.model.errors import QueuetyError
from queuety_async.model.logs import log
from queuety_async.store.contact import Contact
from queuety_async.store.operations import tasks
from queuety_async.store.operations.tasks import Finding
from queuety_async.store.shard import Shard

# The token and shard of each renewal that is under way.
_renewing: set[tuple[str, int]] = set()


@dataclass(frozen=True)
class Lease:
    """`renewed_at` is on the monotonic clock, which a machine's processes share."""

    contact: Contact
    token: str
    length_ms: int
    renewed_at: float
    is_cut_off: bool = False


def _on_each(leases: list[Lease], call: Callable[[Shard, Lease], Awaitable[Any]]) -> None:
    async def one(lease: Lease) -> None:
        with contextlib.suppress(QueuetyError, TimeoutError):
            async with lease.contact.open() as shard:
                with anyio.fail_after(lease.length_ms / 1000 + 1):
                    await call(shard, lease)

    async def each() -> None:
        await asyncio.gather(*map(one, leases))

    if leases:
        asyncio.run(each())


def renew_if_late(leases: list[Lease], heartbeat: float, is_blocked: bool = False) -> None:
    """Each in a thread of its own, so that a node that is away holds up no other.

    A shard that was cut off may be back, and a loop that is blocked cannot find that out.
    """
    for lease in (each for each in leases if is_blocked or not each.is_cut_off):
        key = lease.token, lease.contact.shard
        if time.monotonic() - lease.renewed_at > 1.5 * heartbeat and key not in _renewing:
            _renewing.add(key)
            try:
                # Unlike `Thread.start`, this does not wait for a turn at the interpreter lock.
                _thread.start_new_thread(_renew, (lease, key))
            except RuntimeError:
                _renewing.discard(key)
                raise


def _renew(lease: Lease, key: tuple[str, int]) -> None:
    try:
        _on_each([lease], lambda on, it: tasks.heartbeat(on, it.token, it.length_ms, False, None))
    except Exception:
        log.exception("loop_failed", loop="standby")
    finally:
        _renewing.discard(key)


def give_up(leases: list[Lease], findings: Mapping[str, Finding]) -> None:
    _on_each(leases, lambda shard, lease: tasks.give_up_lease(shard, lease.token, findings))


@contextlib.contextmanager
def looking(look: Callable[[], None], heartbeat: float) -> Iterator[None]:
    """Call `look` in a thread, four times in each interval between heartbeats."""
    stopped = threading.Event()

    def run() -> None:
        while not stopped.wait(heartbeat / 4):
            try:
                look()
            except Exception:
                log.exception("loop_failed", loop="standby")

    threading.Thread(target=run, name="queuety standby", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
