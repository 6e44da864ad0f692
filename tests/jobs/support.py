"""What the tests of jobs share."""

import asyncio
import os
from collections import defaultdict

from tests.support.waiting import eventually

FULL_SIZE = bool(os.environ.get("QUEUETY_TEST_FULL_SIZE"))
BUDGET_KEYS = {"usage", "holders", "tickets", "lines", "line_places", "turns", "parked"}


def size(in_suite, full):
    return full if FULL_SIZE else in_suite


def stored_keys(server, namespace):
    """The last part of each key's name."""
    found = server.client.scan_iter(f"{namespace}:*", count=1000)
    return {key.decode().partition("}:")[2] for key in found}


async def no_budget_is_in_use(server, namespace):
    await eventually(lambda: not stored_keys(server, namespace) & BUDGET_KEYS)


async def counted(app, place, number, queue="default", timeout=60):
    """Wait until that many are "parked", "running", "delayed" or "dead"."""

    async def has_number():
        return getattr(await app.queue_stats(queue), place) == number

    await eventually(has_number, timeout)


class Gates:
    """Handlers that the test lets finish one by one."""

    def __init__(self):
        self.started = []
        self.running = set()
        self._events = defaultdict(asyncio.Event)
        self._all_open = False

    async def enter(self, name):
        self.started.append(name)
        self.running.add(name)
        try:
            if not self._all_open:
                await self._events[name].wait()
        finally:
            self.running.discard(name)

    def open(self, *names):
        for name in names:
            self._events[name].set()

    def open_all(self):
        self._all_open = True
        self.open(*self._events)

    async def hold(self, *names):
        await eventually(lambda: self.running == set(names))
