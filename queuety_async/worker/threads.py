"""The threads that run sync handlers, and the turns that handlers take on them.

`ThreadPoolExecutor` waits for each thread that it starts. While others use the CPU, that is a wait
for the interpreter lock, and a hundred of them stop the event loop for half a minute. It also wakes
the loop for each result, where this does so once for all that are ready.
"""

import _thread
import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any


class ThreadCall:
    __slots__ = ("_waiter", "error", "is_done", "result", "unstarted")

    def __init__(self, function: Callable[[], Any]) -> None:
        # Whoever pops it first decides whether it runs.
        self.unstarted = [function]
        self.is_done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None

    def ended(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """For a call that is not done. A new future each time, since a cancel spoils one."""
        self._waiter = loop.create_future()
        return self._waiter

    def withdraw(self) -> bool:
        try:
            self.unstarted.pop()
        except IndexError:
            return False
        self.is_done = True
        return True

    def finish(self) -> None:
        self.is_done = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Threads:
    """Calls queue for the threads, which so take one after another with no help from the loop.

    Work that is `punctual` must find a thread free when its turn begins. While there is any, all
    work waits for its turn. With `lent`, each call is left there for another's thread to run.
    """

    def __init__(self, count: int, lent: SimpleQueue[Any] | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls = SimpleQueue[Callable[[], None] | None]() if lent is None else lent
        self._lends = lent is not None
        self._count = 1 if self._lends else count
        self._turns, self._punctual = 0, int(self._lends)
        self._waiting = deque[asyncio.Future[bool]]()
        self._started = self._busy = 0
        self._finished = deque[ThreadCall]()
        self._will_collect = False

    @property
    def waiting(self) -> int:
        return len(self._waiting) + max(0, self._turns - self._count)

    def take_turn(self, punctual: bool) -> bool:
        """If not now, `wait_for_turn` must follow. A turn ends with `end_turn`."""
        self._punctual += punctual
        if not self._punctual or (self._turns < self._count and not self._waiting):
            self._turns += 1
            return True
        return False

    async def wait_for_turn(self, punctual: bool) -> bool:
        """False if the worker is stopping."""
        turn: asyncio.Future[bool] = self._loop.create_future()
        self._waiting.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            self._turns += turn.cancelled() or not turn.result()
            self.end_turn(punctual)
            raise

    def end_turn(self, punctual: bool) -> None:
        self._turns -= 1
        self._punctual -= punctual
        while self._waiting and (self._turns < self._count or not self._punctual):
            if not (turn := self._waiting.popleft()).done():
                self._turns += 1
                turn.set_result(True)

    def turn_away_waiters(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(False)

    def submit(self, function: Callable[[], Any]) -> ThreadCall:
        self._busy += 1
        if self._started < min(self._busy, self._count) and not self._lends:
            name = f"queuety_{self._started}"
            thread = threading.Thread(target=self._serve, name=name, daemon=True)
            _thread.start_new_thread(thread.start, ())
            self._started += 1
        self._calls.put(partial(self._run, call := ThreadCall(function)))
        return call

    def _serve(self) -> None:
        while run := self._calls.get():
            run()
            del run  # An idle thread would keep the last result.

    def _run(self, call: ThreadCall) -> None:
        try:
            call.result = call.unstarted.pop()()
        except BaseException as error:
            call.error = error
        self._finished.append(call)
        if not self._will_collect:
            self._will_collect = True
            with contextlib.suppress(RuntimeError):  # The worker has left, and its loop is closed.
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._will_collect = False
        while self._finished:
            self._busy -= 1
            self._finished.popleft().finish()

    def close(self) -> None:
        for _ in range(self._started):
            self._calls.put(None)
