"""Tools that wait for an approval."""

import asyncio

import pytest
from pydantic_ai import Agent, ApprovalRequired, RunContext

from queuety_async import Queuety
from queuety_async.integrations.pydantic_ai import agent_session
from tests.agents.provider import call, streamed
from tests.machines.support import rejected

CALLS = [call("look"), call("refund", "a", cents="5"), call("refund", "b", cents=7), call("wipe")]


def shop(model, ran, asks=True):
    agent = Agent(model)
    agent.output_validator(lambda output: output)

    @agent.tool_plain
    def look():
        ran.append("look")
        return "found"

    @agent.tool_plain(requires_approval=asks)
    def refund(cents: int):
        ran.append(cents)
        return "refunded"

    @agent.tool
    def wipe(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"risk": "high"})
        ran.append("wipe")
        return "wiped"

    return agent


@pytest.fixture
def ran():
    return []


@pytest.fixture
def on_busy():
    return "queue"


@pytest.fixture
async def run(h, provider, ran, on_busy):
    provider.script = [CALLS, ["Done."], ["Next."]]
    options = {"approval_timeout": 60, "on_busy": on_busy}
    chat = agent_session(h.app, shop(provider.model, ran), name="chat", **options)
    sent = await chat.send("t", "message", {"text": "go"}, start_with={})
    await h.drain()
    return h.app.get_run(sent.machine_id)


def results(provider):
    return [content for role, content in provider.seen() if role == "tool"]


async def test_calls_are_answered_one_by_one_in_one_visit(h, run, provider, ran):
    shown = await run.status()
    assert (shown.current_state, shown.status, ran) == (
        "awaiting_approval",
        "waiting_event",
        ["look"],
    )
    assert [tuple(each.values()) for each in shown.state["approvals"]] == [
        ("a", "refund", {"cents": 5}, None),
        ("b", "refund", {"cents": 7}, None),
        ("wipe", "wipe", {}, {"risk": "high"}),
    ]
    await run.send("approve", {"tool_call_id": "a"}, if_visit=shown.visit)
    await run.send("deny", {"tool_call_id": "b", "reason": "Too much."}, if_visit=shown.visit)
    with rejected("guard_refused"):
        await run.send("approve", {"tool_call_id": "b"}, if_visit=shown.visit)
    await run.send("approve", if_visit=shown.visit)
    await h.drain()
    assert sorted(ran, key=str) == [5, "look", "wipe"]
    assert results(provider) == ["found", "refunded", "Too much.", "wiped"]
    names = ["look", "refund", "refund", "wipe"]
    expected = [(kind, name) for kind in ("tool_call", "tool_result") for name in names]
    assert sorted((await streamed(run))[1]) == expected


async def test_an_answer_must_name_the_visit_and_an_open_call(run):
    shown = await run.status()
    with rejected("visit_required"):
        await run.send("approve")
    with rejected("stale_visit"):
        await run.send("approve", if_visit=shown.visit - 1)
    with rejected("guard_refused"):
        await run.send("approve", {"tool_call_id": "look"}, if_visit=shown.visit)
    for payload in ({"id": "a"}, {"tool_call_id": None}, {"tool_call_id": ""}):
        with rejected("invalid_payload"):
            await run.send("approve", payload, if_visit=shown.visit)
    assert (await run.status()).state == shown.state


async def test_a_timeout_denies_what_is_open_and_a_queued_message_follows(h, run, provider, ran):
    await run.send("approve", {"tool_call_id": "b"}, if_visit=(await run.status()).visit)
    await run.send("message", {"text": "next"})
    await h.advance(61)
    late = "No one approved the call in time."
    assert (ran, results(provider)) == (["look", 7], ["found", late, "refunded", late])
    assert (await run.status()).state["output"] == "Next."


@pytest.mark.parametrize("on_busy", ["queue", "interrupt"])
async def test_a_stop_or_an_interrupt_answers_each_call(h, run, provider, ran, on_busy):
    if on_busy == "queue":
        await run.send("stop")
    await run.send("message", {"text": "never mind"})
    await h.drain()
    state = (await run.status()).state
    assert (ran, state["approvals"], state["output"]) == (["look"], [], "Done.")
    assert sorted("interrupted" in each for each in results(provider)) == [False, True, True, True]


async def test_a_denial_holds_after_a_deploy_in_which_the_tool_no_longer_asks(
    run, provider, ran, server, namespace
):
    newer = Queuety(server.url, namespace=namespace)
    newer.register(agent_session(newer, shop(provider.model, ran, asks=False), name="chat"))
    async with newer, newer.worker():
        done = await newer.get_run(run.id).call("deny", if_visit=(await run.status()).visit)
    assert (ran, done.state["output"]) == (["look"], "Done.")
    assert results(provider) == ["found", *["The call was denied."] * 3]


async def test_approved_calls_run_at_once_for_a_sender_without_the_agent(
    app, provider, server, namespace
):
    agent, both = Agent(provider.model), asyncio.Barrier(2)

    @agent.tool_plain(requires_approval=True)
    async def meet():
        await both.wait()

    provider.script = [[call("meet", "a"), call("meet", "b")], ["Met."]]
    run_id = await agent_session(app, agent, name="chat").dispatch()
    async with app.worker(grace=0), Queuety(server.url, namespace=namespace) as stranger:
        run = stranger.get_run(run_id)
        shown = await run.call("message", {"text": "go"}, timeout=20)
        done = await run.call("approve", if_visit=shown.visit, timeout=20)
    assert done.state["output"] == "Met."
