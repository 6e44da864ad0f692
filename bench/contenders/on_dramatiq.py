"""Dramatiq on Redis, with its default middleware and no results."""

import asyncio

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from redis import Redis

from bench.contenders.base import QUICK_REDIS, Contender


class Side(Contender):
    def __init__(self, url, threads=8):
        super().__init__(url)
        self.threads, self.redis = threads, Redis.from_url(url, **QUICK_REDIS)
        self.broker = RedisBroker(client=self.redis)

        @dramatiq.actor(broker=self.broker)
        def noop(number):
            self.ran(number)

        self.enqueue_blocking = noop.send

    async def work(self):
        worker = dramatiq.Worker(self.broker, worker_threads=self.threads)
        worker.queue_prefetch = 100
        worker.start()
        await asyncio.Future()

    async def unfinished(self):
        return self.redis.hlen("dramatiq:default.msgs")
