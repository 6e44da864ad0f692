"""taskiq on Redis streams, and a session written by hand on top of it."""

import asyncio
import uuid

import orjson
from redis.asyncio import Redis
from taskiq.receiver import Receiver
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

from bench.contenders.base import MESSAGE, QUICK_REDIS, Contender, plan_for

# Compare and set the state, store one value, and add to the history.
TRANSITION = """
local session, history = KEYS[1], KEYS[2]
local source, target, event, payload = unpack(ARGV)
if (redis.call('HGET', session, 'state') or '') ~= source then return 0 end
if event == 'approve' and cjson.decode(payload).approved ~= true then return 0 end
redis.call('HSET', session, 'state', target, event, payload)
redis.call('XADD', history, '*', 'event', event, 'state', target, 'payload', payload)
if target == 'awaiting_review' then redis.call('PUBLISH', 'planned', session) end
return 1
"""


class Side(Contender):
    def __init__(self, url):
        super().__init__(url)
        self.broker = RedisStreamBroker(url, max_connection_pool_size=1000, **QUICK_REDIS)
        self.broker.with_serializer(ORJSONSerializer())
        self.redis = Redis.from_url(url, max_connections=1000, **QUICK_REDIS)
        self.script = self.redis.register_script(TRANSITION)
        self.waiting = {}
        self.listener = None

        @self.broker.task("noop")
        async def noop(number: int) -> int:
            return self.ran(number)

        @self.broker.task("plan")
        async def plan(key: str) -> None:
            message = orjson.loads(await self.redis.hget(key, "user_message"))["message"]
            await self.move(key, "planning", "awaiting_review", "planned", plan=plan_for(message))

        self.noop, self.plan = noop, plan

    async def connect(self):
        await self.broker.startup()

    async def work(self):
        receiver = Receiver(
            self.broker,
            validate_params=False,
            max_async_tasks=100,
            max_prefetch=100,
            run_startup=False,
        )
        await receiver.listen(asyncio.Event())

    async def enqueue(self, number):
        await self.noop.kiq(number=number)

    async def unfinished(self):
        (group,) = await self.redis.xinfo_groups(self.broker.queue_name)
        return group["lag"] + group["pending"]

    async def move(self, key, source, target, event, **payload):
        keys, arguments = [key, f"{key}:history"], [source, target, event, orjson.dumps(payload)]
        if not await self.script(keys, arguments):
            raise RuntimeError(f"{key} refused {event}")

    async def subscribe(self):
        subscription = self.redis.pubsub()
        await subscription.subscribe("planned")
        await subscription.get_message(timeout=None)

        async def wake_waiters():
            async for message in subscription.listen():
                self.waiting.pop(message["data"].decode()).set_result(None)

        return asyncio.create_task(wake_waiters())

    async def session(self, number):
        self.listener = self.listener or asyncio.create_task(self.subscribe())
        await self.listener
        key = f"session:{uuid.uuid4().hex}"
        await self.move(key, "", "awaiting_user", "start", thread_id=number)
        await self.move(key, "awaiting_user", "planning", "user_message", message=MESSAGE)
        planned = self.waiting[key] = asyncio.get_running_loop().create_future()
        await self.plan.kiq(key)
        await planned
        await self.move(key, "awaiting_review", "completed", "approve", approved=True)
        return key

    async def outcome(self, session_id):
        state, planned = await self.redis.hmget(session_id, "state", "planned")
        return state == b"completed", orjson.loads(planned)["plan"]
