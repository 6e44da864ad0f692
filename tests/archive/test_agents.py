"""A real agent's session is archived while it awaits an approval, and exported just after it."""

from pydantic_ai import Agent

from queuety_async import Queuety
from queuety_async.integrations.pydantic_ai import agent_session
from queuety_async.testing import harness
from tests.agents.provider import Provider, call
from tests.archive.conftest import HOUR, LONG, archived


def support(app, provider, refunds):
    agent = Agent(provider.model)

    @agent.tool_plain(requires_approval=True)
    def refund(cents: int):
        refunds.append(cents)
        return "refunded"

    return agent_session(app, agent, name="support")


async def test_an_approved_call_that_is_queued_is_made_in_another_harness(h, server):
    here, there = [], []
    async with Provider() as provider, harness(Queuety(), url=server.url) as other:
        provider.script = [[call("refund", cents=5)], ["Refunded."]]
        run = h.app.get_run(await support(h.app, provider, here).dispatch())
        asked = await run.call("message", {"text": LONG}, timeout=20)
        await h.advance(HOUR + 1)
        assert await archived(h.app) == 1
        await run.send("approve", if_visit=asked.visit)
        support(other.app, provider, there)
        copy = other.app.get_run(await other.load(await run.export()))
        assert (await copy.wait("idle", timeout=20)).state["output"] == "Refunded."
    assert (here, there) == ([], [5])
