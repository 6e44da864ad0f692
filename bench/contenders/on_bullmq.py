"""BullMQ for Python. Given a URL it uses one connection; a pooled client is faster."""

from bullmq import Queue, Worker
from redis.asyncio import Redis

from bench.contenders.base import QUICK_REDIS, Contender


class Side(Contender):
    def options(self):
        pooled = Redis.from_url(
            self.url, max_connections=1000, decode_responses=True, **QUICK_REDIS
        )
        return {"connection": pooled}

    async def connect(self):
        self.queue = Queue("bench", self.options())

    async def work(self):
        async def noop(job, token):
            return self.ran(job.data["number"])

        await Worker("bench", noop, self.options() | {"concurrency": 100, "autorun": False}).run()

    async def enqueue(self, number):
        await self.queue.add("noop", {"number": number})

    async def enqueue_many(self, numbers):
        await self.queue.addBulk([{"name": "noop", "data": {"number": n}} for n in numbers])

    async def unfinished(self):
        return sum((await self.queue.getJobCounts("waiting", "active", "failed")).values())
