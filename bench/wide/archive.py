"""Long chats in an archive, on an S3 server on loopback."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from unittest.mock import patch

import msgspec

from bench.load import expect, in_flight, percentiles_ms, until
from bench.meter import Meter
from bench.wide import chats
from bench.wide.app import app
from bench.wide.stage import no_worker, worker
from queuety_async import StoreFull
from queuety_async.store import bundles
from queuety_async.store.operations import runs, upkeep
from tests.support.s3 import S3Server

TARGET = "bench.wide.chats:app"


class Chats:
    """Copies of one real chat of 50 turns, each with its own id, key and indexed values."""

    async def prepare(self):
        async with no_worker(), app.worker():
            status = await chats.talk(chats.WAYS[0])
            self.history = status.state["messages"]
            self._bundle = bundles.read(await app.get_run(status.machine_id).export())
        return self

    async def add(self, number):
        key = runs.run_key("machine", "chat", f"thread-{number:08}")
        fields = ["key", key, '"tenant"', f' "tenant-{number % 100}"', '"user"', f' "u{number}"']
        pieces = [*self._bundle.pieces, (1, msgspec.Raw(msgspec.msgpack.encode(fields)))]
        copy = bundles.Bundle(f"00-{os.urandom(12).hex()}", key, self._bundle.definitions, pieces)
        return app.get_run(await app.import_run(bundles.write(copy)))


@contextlib.asynccontextmanager
async def _stage(**settings):
    with S3Server() as s3, patch.dict(os.environ, s3.variables, QUEUETY_ARCHIVE_URL=s3.url):
        async with no_worker(**settings) as server:
            yield server


async def _archived():
    return (await app.archive_info()).runs


async def _an_hour_passes():
    await upkeep.shift_clock(app._runtime.store.shards[0], 3_600_000)


async def _warm_up(made, number):
    """So that scripts and definitions do not count as the chats' memory."""
    chat = await made.add(number)
    await _an_hour_passes()
    await until(_archived, 0.05)
    await chat.delete(cascade=True)


async def _timed(calls):
    samples = []
    for call in calls:
        began = time.monotonic()
        await call()
        samples.append(time.monotonic() - began)
    return percentiles_ms(samples)


async def archive(run):
    """Archive a backlog of 200 KB chats, and then read them and send them events."""
    made, count = await Chats().prepare(), run.size(2000, 10)
    async with _stage() as server, worker(target=TARGET) as process:
        await _warm_up(made, count)
        with Meter(server) as whole:
            all_runs = await in_flight(made.add, range(count), 8)
            with Meter(server, worker=process) as meter:
                await _an_hour_passes()
                await until(_archived, 0.005)
                began = time.monotonic()
                while await _archived() < count:
                    await asyncio.sleep(0.05)
                seconds = time.monotonic() - began
            while server.client.info()["lazyfree_pending_objects"]:
                await asyncio.sleep(0.05)
        figures = {"chats/s": count / seconds, "longest script ms": meter.longest_ms}
        run.record("archiving", "one worker", figures | meter.cpu_each(count))
        stored = (await app.archive_info()).bytes
        sizes = {"KB in Redis": whole.bytes, "KB in the archive": stored}
        run.record("archived", "a chat", {name: n / count / 1000 for name, n in sizes.items()})
        some, others = all_runs[: count // 10], all_runs[count // 10 : count // 5]
        run.record("recall", "status", await _timed(each.status for each in some))
        expect("runs still archived", await _archived(), count)
        sends = (lambda each=each: each.send("message", {"text": "hello"}) for each in others)
        run.record("recall", "event", await _timed(sends))
        state = (await others[0].wait("idle")).state
        expect("the history", state["messages"][:-2] == made.history, True)


async def crowd(run):
    """20,000 such chats pass through a Redis of 256 MB, and each takes another turn."""
    made, count, seen = await Chats().prepare(), run.size(20_000, 10), Counter()

    async def with_room(call):
        while True:
            with contextlib.suppress(StoreFull):
                return await call()
            seen["refused"] += 1
            await asyncio.sleep(0.2)

    async def turn(chat, text):
        await with_room(lambda: chat.send("message", {"text": text}))
        return (await chat.wait("idle")).state["messages"]

    async def arrive(number):
        chat = await with_room(lambda: made.add(number))
        return chat, (await turn(chat, f"I am {number}"))[-2:]

    async def come_back(arrived):
        chat, own = arrived
        messages = await turn(chat, "and again")
        expect(f"the history of {chat.id}", messages[:-2] == made.history + own, True)
        expect("the last turn", messages[-2]["text"], "and again")

    # The slow log would count towards `maxmemory`.
    async with _stage(maxmemory="256mb", slowlog_max_len=0) as server, worker(target=TARGET):
        with Meter(server) as meter:
            await in_flight(come_back, await in_flight(arrive, range(count), 4), 4)
        figures = {
            "chats": count,
            "seconds": meter.seconds,
            "peak MB": server.client.info()["used_memory_peak"] / 2**20,
            "calls refused as full": seen["refused"],
            "archived at the end": await _archived(),
        }
        run.record("crowd", "maxmemory 256mb", figures)
