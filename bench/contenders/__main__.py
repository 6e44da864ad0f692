"""A client or worker process. It reads a command a line, as JSON, and answers likewise."""

import asyncio
import importlib
import json
import os
import sys
import time

import uvloop

from bench.contenders.base import MESSAGE, plan_for
from bench.load import expect, in_flight, until

BULK = 1000


class Commands:
    def __init__(self, contender):
        self.contender = contender
        self.session_ids = []

    async def enqueue(self, first, count, callers):
        began = time.monotonic()
        await in_flight(self.contender.enqueue, range(first, first + count), callers)
        return time.monotonic() - began

    async def enqueue_blocking(self, first, count):
        def one_by_one():
            began = time.monotonic()
            for number in range(first, first + count):
                self.contender.enqueue_blocking(number)
            return time.monotonic() - began

        return await asyncio.to_thread(one_by_one)

    async def enqueue_in_bulk(self, first, count):
        began, numbers = time.monotonic(), range(first, first + count)
        for start in range(0, count, BULK):
            await self.contender.enqueue_many(numbers[start : start + BULK])
        return time.monotonic() - began

    async def trickle(self, first, count):
        """Enqueue with pauses in which the worker falls idle. Returns when each call began."""
        sent_at = []
        for number in range(first, first + count):
            await asyncio.sleep(0.003)
            sent_at.append(time.monotonic())
            await self.contender.enqueue(number)
        return sent_at

    async def unfinished(self):
        return await self.contender.unfinished()

    async def work(self):
        self.worker = asyncio.create_task(self.contender.work())

    async def finish(self, count):
        """Seconds from the first handler's start until jobs 0 to `count` are stored as done."""
        started_at = self.contender.started_at

        async def all_done():
            if self.worker.done():
                self.worker.result()
            return len(started_at) >= count and not await self.contender.unfinished()

        await until(all_done)
        ended = time.monotonic()
        expect("jobs that never ran", set(range(count)) - started_at.keys(), set())
        return ended - min(started_at.values())

    async def start_times(self, first, count):
        await self.finish(first + count)
        return [self.contender.started_at[number] for number in range(first, first + count)]

    async def sessions(self, first, count, callers):
        began, numbers = time.monotonic(), range(first, first + count)
        self.session_ids += await in_flight(self.contender.session, numbers, callers)
        return time.monotonic() - began

    async def completed_sessions(self):
        outcomes = await in_flight(self.contender.outcome, list(set(self.session_ids)))
        return outcomes.count((True, plan_for(MESSAGE)))


async def serve(module, url, options):
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    contender = importlib.import_module(f"bench.contenders.{module}").Side(url, **options)
    await contender.connect()
    commands = Commands(contender)
    print("null", file=answers)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(commands, name)(*arguments)), file=answers)
    os._exit(0)


if __name__ == "__main__":
    given = json.loads(sys.argv[3])
    run = uvloop.run if given.pop("uvloop", True) else asyncio.run
    run(serve(sys.argv[1], sys.argv[2], given))
