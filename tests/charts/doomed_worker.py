"""A worker that is killed in the first action that it takes from a queue."""

import asyncio
import os
import signal
import sys

from queuety_async import Queuety

app, queue = Queuety(namespace=sys.argv[1]), sys.argv[2]


@app.action(name=queue, queue=queue)
async def die(ctx):
    await app.pause_queue(queue)
    await ctx.chunk("half")
    os.kill(os.getpid(), signal.SIGKILL)


async def main():
    async with app, app.worker(queues=[queue], lease=0.2):
        await asyncio.Event().wait()


asyncio.run(main())
