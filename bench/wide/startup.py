"""How long a new process takes to be of use."""

import statistics
import sys
import tempfile
from functools import partial

from bench.load import median_ms
from bench.processes import output_of
from bench.results import OURS
from bench.wide.app import noop
from bench.wide.stage import no_worker, worker

ENQUEUE = """
import asyncio
from bench.wide.app import app, noop
async def main():
    async with app:
        await noop.enqueue(number=1)
asyncio.run(main())
"""


IMPORT = """
import time, redis.asyncio
began = time.perf_counter()
from queuety_async import Queuety
print((time.perf_counter() - began) * 1000)
"""


async def imports(run):
    """What importing the package adds to importing redis."""
    taken = [float(await output_of(sys.executable, "-c", IMPORT)) for _ in range(run.size(15, 3))]
    run.record("imports", OURS, {"ms beyond redis": statistics.median(taken)})


async def startup(run):
    """Import time, a first call, and a worker's first job."""
    python = partial(output_of, sys.executable, "-c")

    async def first_job():
        job = await noop.enqueue(number=1)
        async with worker():
            await job.result()

    async def embedded():
        with tempfile.TemporaryDirectory() as folder:
            changed = {"QUEUETY_REDIS_URL": "embedded", "QUEUETY_DATA_DIR": folder}
            await python(ENQUEUE, env=changed)

    async with no_worker():
        for name, call in {
            "Python alone": partial(python, "pass"),
            "import redis.asyncio": partial(python, "import redis.asyncio"),
            "import queuety_async": partial(python, "import queuety_async"),
            "import, connect, enqueue and exit": partial(python, ENQUEUE),
            "the same, starting the embedded server": embedded,
            "start a worker and get a job's result": first_job,
        }.items():
            run.record("startup", name, {"ms": await median_ms(call, run.size(3))})
