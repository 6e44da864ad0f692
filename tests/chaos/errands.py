"""The jobs that faults enqueue, in two versions of the app.

Each notes its process in a file as it starts, since an attempt that never commits leaves no
other trace.
"""

import asyncio
import ctypes
import os
import re
import time
from pathlib import Path

HANG_TIMEOUT = 0.5
TICK_MS = {1: 700, 2: 300}
# The processes that a fault is meant to end.
DOOMED = "doomed"


class Notes:
    def __init__(self, folder):
        self._folder = Path(folder)

    def add(self, name, pid=None):
        with (self._folder / name).open("a") as file:
            file.write(f"{pid or os.getpid()}\n")

    def remove(self, name):
        (self._folder / name).unlink()

    def pids(self, name):
        try:
            return [int(line) for line in (self._folder / name).read_text().split()]
        except FileNotFoundError:
            return []


def spin(seconds, clock):
    end = clock() + seconds
    while clock() < end:
        sum(range(1000))


class Errands:
    """Each has one attempt, so one that is charged an attempt is a dead letter."""

    def __init__(self, app, notes, version):
        self._app, self._notes, self._version = app, notes, version
        self._declare_hangs()
        self._declare_healthy()
        self._declare_versioned()

    def _declare_hangs(self):
        hanging, notes = self._app.job(timeout=HANG_TIMEOUT, max_attempts=1), self._notes

        def begin(name):
            notes.add(DOOMED)
            notes.add(name)

        @hanging
        def stuck_thread(name: str):
            begin(name)
            time.sleep(600)

        @hanging
        async def blocked_loop(name: str):
            begin(name)
            time.sleep(600)

        @hanging
        def busy_in_c(name: str):
            begin(name)
            re.match(r"(a+)+$", "a" * 60 + "b")

        @hanging
        def asleep_in_c(name: str):
            begin(name)
            # Unlike CDLL, this keeps the interpreter lock.
            ctypes.PyDLL(None).sleep(600)

        self.hangs = {job.name: job for job in (stuck_thread, blocked_loop, busy_in_c, asleep_in_c)}

    def _declare_healthy(self):
        once, notes = self._app.job(max_attempts=1), self._notes

        @once
        async def wait_on_the_loop(name: str, until: str):
            notes.add(name)
            while not notes.pids(until):
                await asyncio.sleep(0.05)

        @once
        def wait_in_a_thread(name: str, until: str):
            notes.add(name)
            while not notes.pids(until):
                time.sleep(0.05)

        @once
        async def compute_on_the_loop(name: str, seconds: float):
            notes.add(name)
            spin(seconds, time.monotonic)

        @once
        def compute_in_a_thread(name: str, seconds: float):
            notes.add(name)
            spin(seconds, time.thread_time)

        self.bystanders = [wait_on_the_loop, wait_in_a_thread]
        self.compute_on_the_loop, self.compute_in_a_thread = (
            compute_on_the_loop,
            compute_in_a_thread,
        )

    def _declare_versioned(self):
        once = self._app.job(max_attempts=1)

        @once
        async def tick(version: int) -> None: ...

        self._tick = tick
        if self._version == 1:

            @once
            async def greet(name: str) -> str:
                return f"hello {name}"

        else:

            @once
            async def greet(name: str, greeting: str = "hello") -> str:
                return f"{greeting} {name}"

            @once
            async def wave(name: str) -> str:
                return f"bye {name}"

            self.wave = wave
        self.greet = greet

    def schedule(self):
        version = self._version
        self._app.schedule(self._tick, {"version": version}, every=TICK_MS[version] / 1000)
