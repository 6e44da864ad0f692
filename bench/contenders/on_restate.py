"""Restate, the quick way: a virtual object, whose message's reply is the plan."""

import uuid

import aiohttp
import restate

from bench.contenders.base import MESSAGE, Contender, plan_for

session = restate.VirtualObject("session")


async def plan(message: str) -> str:
    return plan_for(message)


async def _expect(ctx, state):
    if await ctx.get("state") != state:
        raise restate.TerminalError(f"the session is not in {state}")


@session.handler()
async def start(ctx: restate.ObjectContext, thread_id: int) -> None:
    ctx.set("thread_id", thread_id)
    ctx.set("state", "awaiting_user")


@session.handler()
async def user_message(ctx: restate.ObjectContext, message: str) -> str:
    await _expect(ctx, "awaiting_user")
    planned = await ctx.run_typed("plan", plan, message=message)
    ctx.set("plan", planned)
    ctx.set("state", "awaiting_review")
    return planned


@session.handler()
async def approve(ctx: restate.ObjectContext, approved: bool) -> None:
    await _expect(ctx, "awaiting_review")
    if approved:
        ctx.set("state", "completed")


@session.handler(kind="shared")
async def outcome(ctx: restate.ObjectSharedContext, _: int) -> list:
    return [await ctx.get("state") == "completed", await ctx.get("plan")]


service = restate.app([session])


class Side(Contender):
    async def connect(self):
        self.http = aiohttp.ClientSession(self.url, raise_for_status=True)

    async def call(self, key, handler, argument):
        async with self.http.post(f"/session/{key}/{handler}", json=argument) as reply:
            return await reply.json(content_type=None)

    async def session(self, number):
        key = uuid.uuid4().hex
        await self.call(key, "start", number)
        await self.call(key, "user_message", MESSAGE)
        await self.call(key, "approve", True)
        return key

    async def outcome(self, session_id):
        return tuple(await self.call(session_id, "outcome", 0))
