"""A Redis that is full, and values that would fill a process."""

import subprocess

import pytest

from queuety_async import StoreFull
from queuety_async.testing import harness

UNDER_A_CAP = """
import asyncio, os, resource, psutil
from queuety_async import LimitExceeded
from tests.faults.subject import Subject

def hostile_values():
    deep, doubling, cycle = [], ["x"], []
    for _ in range(200_000):
        deep = [deep]
    for _ in range(60):
        doubling = [doubling, doubling]
    cycle.append(cycle)
    wide = dict.fromkeys(map(str, range(1000)), 1)
    for _ in range(8):
        wide = dict.fromkeys(wide, wide)
    yield from (deep, doubling, cycle, wide)
    yield "x" * 20_000_000
    yield ["x" * 1_000_000] * 10_000
    yield ["\\0" * 1_000_000] * 16
    yield [10**3999] * 1_000_000

async def main():
    subject = Subject(None, os.environ["TEST_NAMESPACE"], ".")

    @subject.app.job
    async def take(value): ...

    async with subject.app as app:
        ledger = await subject.ledger.dispatch()
        cap = psutil.Process().memory_info().vms + 600 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        calls = [
            lambda value: subject.ledger.dispatch({"value": value}),
            lambda value: app.machine_event(ledger, "add", {"value": value}),
            lambda value: take.enqueue(value=value),
        ]
        for number, value in enumerate(hostile_values()):
            try:
                await calls[number % len(calls)](value)
            except LimitExceeded:
                print("refused")

asyncio.run(main())
"""


async def test_oversized_and_deep_values_are_refused_under_a_memory_cap(spawn, subject):
    process = spawn("-c", UNDER_A_CAP, stdout=subprocess.PIPE, text=True)
    assert process.stdout.read().split() == ["refused"] * 8
    assert process.wait() == 0
    assert len(await subject.app.list_machines()) == 1
    assert (await subject.app.queue_stats()).pending == 0


async def test_a_full_redis_refuses_producers_and_lets_a_worker_drain_it(
    server, subject, subject_at
):
    app, ran, accepted = subject.app, [], []
    subject.release()

    @app.job
    async def bulky(text: str) -> None:
        ran.append(text[:5])

    errand, ledger = await subject.start_errand()
    server.client.config_set("maxmemory", "10mb")
    with pytest.raises(StoreFull, match="maxmemory"):
        for number in range(2000):
            await bulky.enqueue(text=f"{number:05d}" * 4000)
            accepted.append(f"{number:05d}")
    server.client.config_set("maxmemory", "9mb")
    server.client.script_flush()
    with pytest.raises(StoreFull):
        await subject.ledger.dispatch()
    with pytest.raises(StoreFull):
        await app.machine_event(ledger, "add", {"n": 1})
    async with app.worker() as worker:
        await worker.until_idle()
    assert sorted(ran) == accepted
    assert (await app.machine_status(errand)).status == "completed"
    assert (await app.queue_stats()).pending == 0
    async with harness(
        subject_at(server.url).app, url=server.url, namespace=subject.namespace
    ) as h:
        await h.advance(3601)
    assert await bulky.enqueue(text="there is room again")
