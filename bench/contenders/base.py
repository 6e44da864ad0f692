"""What a library must offer to be timed, and the work that its handlers do."""

import asyncio
import time

from bench.load import in_flight

MESSAGE = "Find competitors"
# With these and a pool that never blocks, the peers spend less CPU than with redis-py's defaults.
QUICK_REDIS = {"socket_timeout": None, "protocol": 2}


def plan_for(message):
    return f"Research: {message}"


class Contender:
    """A queue implements `enqueue` and `unfinished`; a session library, `session` and `outcome`."""

    def __init__(self, url):
        self.url = url
        self.started_at = {}

    def ran(self, number):
        """The whole body of the job, in every library. Processes share the monotonic clock."""
        self.started_at[number] = time.monotonic()
        return number

    async def connect(self):
        pass

    async def work(self):
        """Run a worker with 100 slots, for as long as the process lives."""
        await asyncio.Future()

    async def enqueue(self, number):
        raise NotImplementedError

    def enqueue_blocking(self, number):
        """As a view calls it, in a thread with no event loop."""
        raise NotImplementedError

    async def enqueue_many(self, numbers):
        """For a library with no bulk call, the best that its user can do."""
        await in_flight(self.enqueue, numbers)

    async def unfinished(self):
        """How many jobs the store holds as queued or running."""
        raise NotImplementedError

    async def session(self, number):
        """Start, send the message, wait for the plan, approve. Returns the session's id."""
        raise NotImplementedError

    async def outcome(self, session_id):
        """From the store: whether the session is completed, and its plan."""
        raise NotImplementedError
