import subprocess
import sys

SENDER = """
import asyncio, sys
from queuety_async import Queuety
app = Queuety(sys.argv[1], namespace="importing")
@app.job
async def noop(): ...
async def main():
    async with app:
        await noop.enqueue()
asyncio.run(main())
print(*sys.modules)
"""


def test_a_process_that_only_enqueues_loads_neither_structlog_nor_the_worker(server):
    loaded = subprocess.check_output([sys.executable, "-c", SENDER, server.url], text=True).split()
    assert "queuety_async.jobs.job" in loaded
    assert not {"structlog", "queuety_async.worker.worker", "zoneinfo"} & set(loaded)
    rare = ("store.direct", "kernel.runs.archive_info", "kernel.runs.erasing", "kernel.runs.moving")
    assert not {f"queuety_async.{name}" for name in rare} & set(loaded)
