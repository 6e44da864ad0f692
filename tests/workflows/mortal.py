"""A saga whose worker kills itself at a chosen moment, which may be in the middle of anything."""

import asyncio
import os
import signal
import sys

from queuety_async import Permanent, Queuety, append

ITEMS, STAYS = 12, 4


def declare(app):
    """Each commit sends one event to `ledger`, so the ledger counts commits and not attempts."""

    async def book(ctx, state, item):
        await asyncio.sleep(0.002 * item)
        ctx.send(state["ledger"], "entry", {"what": f"book {item}"})
        return item

    async def stay(state):
        return {"stays": append(len(state.get("stays", ())))}

    async def refund(ctx, state):
        await asyncio.sleep(0.002)
        ctx.send(state["ledger"], "entry", {"what": f"refund {len(state.get('stays', ()))}"})

    async def decline():
        raise Permanent("declined")

    saga = app.workflow("saga").for_each("xs", book, "r", concurrency=4).compensate_with(refund)
    for _ in range(STAYS):
        saga = saga.then(stay).compensate_with(refund)
    ledger = app.machine("ledger").state("open").on("entry", None, append_to="entries")
    return saga.then(decline).compensate_on_failure(), ledger


async def work_until_killed(calls, delay):
    """Dies as handler number `calls` returns, or `delay` later, in the midst of its commit."""
    app = Queuety(namespace=os.environ["TEST_NAMESPACE"])
    declare(app)
    returned = []

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    @app.middleware
    async def doom(ctx, call_next):
        result = await call_next()
        returned.append(ctx.handler)
        if len(returned) == calls:
            asyncio.get_running_loop().call_later(delay, die) if delay else die()
        return result

    async with app, app.worker(lease=1):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(work_until_killed(int(sys.argv[1]), float(sys.argv[2])))
