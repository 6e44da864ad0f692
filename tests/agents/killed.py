"""Workers to kill. For each line of input this forks one, so the imports are paid for once.

The agent's tools and hooks report to the test's server, which counts them and can hang.
"""

import asyncio
import os
import sys

import aiohttp
from pydantic_ai import Agent
from pydantic_ai.capabilities import Hooks

from queuety_async import Queuety
from queuety_async.integrations.pydantic_ai import agent_session, idempotency_key
from tests.agents.provider import model_at


def session(app, model, witness):
    async def report(name, key=""):
        async with aiohttp.request("POST", f"{witness}/{name}", data=key):
            return name

    async def after_node(ctx, *, node, result):
        if type(node).__name__ == "ModelRequestNode":
            await report("replied")
        return result

    agent = Agent(model, capabilities=[Hooks(after_node_run=after_node)])
    for name in ("quick", "slow", "refund"):

        async def tool(ctx):
            return await report(ctx.tool_name, idempotency_key())

        agent.tool(name=name, requires_approval=name == "refund")(tool)
    return app.register(agent_session(app, agent, name="chat"))


async def work(provider, witness):
    app = Queuety(namespace=os.environ["TEST_NAMESPACE"])
    session(app, model_at(provider), witness)
    async with app, app.worker(lease=1):
        await asyncio.Event().wait()


if __name__ == "__main__":
    model_at(sys.argv[1]).client.chat.completions  # noqa: B018 (the client imports lazily)
    for _ in sys.stdin:
        if child := os.fork():
            print(child, flush=True)
        else:
            asyncio.run(work(*sys.argv[1:]))
