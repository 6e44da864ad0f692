"""saq on Redis."""

from redis.asyncio import BlockingConnectionPool, Redis
from saq import Worker
from saq.queue.redis import RedisQueue

from bench.contenders.base import Contender


class Side(Contender):
    async def connect(self):
        pool = BlockingConnectionPool.from_url(self.url, max_connections=250, socket_timeout=None)
        self.queue = RedisQueue(Redis(connection_pool=pool), max_concurrent_ops=100)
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
