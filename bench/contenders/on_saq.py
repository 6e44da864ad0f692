"""saq on Redis."""

from redis.asyncio import Redis
from saq import Worker
from saq.queue.redis import RedisQueue

from bench.contenders.base import QUICK_REDIS, Contender


class Side(Contender):
    async def connect(self):
        pooled = Redis.from_url(self.url, max_connections=1000, **QUICK_REDIS)
        self.queue = RedisQueue(pooled, max_concurrent_ops=100)
        await self.queue.connect()

    async def work(self):
        async def noop(ctx, *, number):
            return self.ran(number)

        worker = Worker(self.queue, [("noop", noop)], concurrency=100)
        worker.SIGNALS = []
        await worker.start()

    async def enqueue(self, number):
        await self.queue.enqueue("noop", number=number)

    async def unfinished(self):
        return await self.queue.count("incomplete")
