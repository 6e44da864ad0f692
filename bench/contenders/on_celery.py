"""Celery on Redis, with no result backend, and the solo pool, which is its quickest for no-ops."""

import asyncio

from celery import Celery
from redis.asyncio import Redis

from bench.contenders.base import Contender


class Side(Contender):
    def __init__(self, url, pool="solo"):
        super().__init__(url)
        self.pool, self.redis = pool, Redis.from_url(url)
        self.app = Celery(broker=url)
        self.app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=100)

        @self.app.task(name="noop")
        def noop(number):
            return self.ran(number)

        self.enqueue_blocking = noop.delay

    async def work(self):
        self.app.finalize()
        quiet = {"without_heartbeat": True, "without_mingle": True, "without_gossip": True}
        concurrency = 1 if self.pool == "solo" else 10
        worker = self.app.WorkController(pool_cls=self.pool, concurrency=concurrency, **quiet)
        await asyncio.to_thread(worker.start)

    async def unfinished(self):
        return await self.redis.llen("celery") + await self.redis.hlen("unacked")
