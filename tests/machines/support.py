import asyncio
import contextlib

import pytest

from queuety_async import EventRejected


@contextlib.contextmanager
def rejected(reason, match=None):
    with pytest.raises(EventRejected, match=match) as raised:
        yield raised
    assert raised.value.reason == reason


async def place(app, machine_id):
    status = await app.machine_status(machine_id)
    return status.current_state, status.status


async def data(app, machine_id):
    return (await app.machine_status(machine_id)).state


async def events(app, machine_id, *kinds):
    timeline = await app.machine_timeline(machine_id, limit=100_000)
    return [each for each in timeline if not kinds or each.event in kinds]


async def path(app, machine_id):
    """The events that were taken, in order."""
    return [each.event_name for each in await events(app, machine_id, "transitioned")]


async def undelivered(app):
    """Oldest first."""
    return [(e.event, e.payload, e.reason) for e in reversed(await app.undelivered_events())]


def noop():
    return None


class Gate:
    """Holds a handler until the test opens it, and notices if the handler is cancelled."""

    def __init__(self):
        self.reached, self.opened, self.cancelled = (asyncio.Event() for _ in range(3))

    async def hold(self):
        self.reached.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
