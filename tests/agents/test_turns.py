"""A session's turns: what the model is sent, interrupts, failures and budgets."""

import asyncio
import contextlib
from datetime import date

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    ImageUrl,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolFailed,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError
from pydantic_ai.models.function import FunctionModel

from queuety_async import DefinitionError, InvalidValue, Queuety
from queuety_async.integrations.pydantic_ai import agent_session, idempotency_key
from tests.agents.provider import HANG, call, streamed
from tests.machines.support import Gate, events, rejected
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer


async def start(app, agent, state=None, **options):
    return app.get_run(await agent_session(app, agent, name="chat", **options).dispatch(state))


async def say(h, run, text="hi"):
    await run.send("message", {"text": text})
    await h.drain()
    return (await run.status()).state


async def first_chunk(run):
    async with contextlib.aclosing(run.watch(kinds=["chunk"])) as chunks:
        return await anext(chunks)


class Order(pydantic.BaseModel):
    placed_on: date = pydantic.Field(serialization_alias="placedOn")


def busy_agent(model, noted):
    agent = Agent(model, system_prompt="Be brief.", retries=2)

    @agent.instructions
    def topic(ctx: RunContext):
        return f"Asked: {ctx.prompt}. Step {ctx.run_step}, after {ctx.usage.requests} requests."

    @agent.tool
    def order(ctx: RunContext, number: int):
        noted.append((ctx.prompt, ctx.run_step, ctx.retry))
        if number < 0:
            raise ModelRetry("Give a positive number.")
        return Order(placed_on=date(2020, 1, number))

    @agent.tool_plain
    def photo():
        picture = BinaryContent(b"\x89PNG\xff", media_type="image/png")
        files = [picture, ImageUrl("http://127.0.0.1/never-fetched.png")]
        return ToolReturn(files, content=["Here:", picture], metadata={"size": 5})

    @agent.tool_plain
    def broken():
        raise ToolFailed("Out of order.")

    @agent.output_validator
    def polite(ctx: RunContext, output: str):
        noted.append((output, ctx.retry))
        if output == "No":
            raise ModelRetry("Be polite.")
        return output

    return agent


async def test_the_model_and_the_tools_see_what_they_would_without_a_session(h, provider):
    script = [
        ["Let me look.", call("order", number=-1), call("broken"), call("unknown")],
        [call("order", "b", number="x")],
        [call("order", "c", number=2), call("photo")],
        ["No"],
        ["Of ", "course."],
        [call("order", "d", number=3)],
        ["Bye."],
    ]
    provider.script, plain, durable = script * 2, [], []
    agent = busy_agent(provider.model, plain)

    async def drop(ctx, stream):
        async for _ in stream:
            pass

    first = await agent.run("one", event_stream_handler=drop)
    await agent.run("two", message_history=first.all_messages(), event_stream_handler=drop)
    run = await start(h.app, busy_agent(provider.model, durable))
    assert (await say(h, run, "one"))["output"] == "Of course."
    state = await say(h, run, "two")
    assert provider.requests[7:] == provider.requests[:7]
    assert durable == plain
    assert set(state) == {"messages", "approvals", "output", "error"}
    assert (await streamed(run))[0] == "Let me look.NoOf course.Bye."
    rewrites = [
        e for e in await events(h.app, run.id, "action_completed") if "messages" in e.output
    ]
    assert len(rewrites) == 1, "only the system prompt is not an append"


@pytest.mark.parametrize(
    ("reply", "options", "requests", "error"),
    [
        ([call("order", number=-1)], {}, 3, "ToolRetriesExceeded"),
        (["No"], {}, 3, "OutputRetriesExceeded"),
        ([call("photo")], {"usage_limits": UsageLimits(request_limit=4)}, 4, "UsageLimitExceeded"),
        (400, {}, 1, "status 400"),
    ],
)
async def test_the_agents_limits_end_a_turn_and_the_next_has_its_own(
    h, provider, reply, options, requests, error
):
    run = await start(h.app, busy_agent(provider.model, []), **options)
    provider.script = [reply] * 10
    assert error in (await say(h, run))["error"]["message"]
    assert len(provider.requests) == requests
    assert (await streamed(run))[1][-1] == ("error", None)
    provider.script = [[call("order", "again", number=-1)], ["Yes"]]
    state = await say(h, run)
    assert (state["output"], state["error"]) == ("Yes", None)


async def test_structured_output_and_a_history_processor(h, provider):
    keep_last = ProcessHistory(lambda messages: messages[-1:])
    agent = Agent(provider.model, output_type=Order, capabilities=[keep_last])
    provider.script = [[call("final_result", placed_on=f"2020-01-0{n}")] for n in (1, 2)]
    run = await start(h.app, agent)
    await say(h, run, "one")
    state = await say(h, run, "two")
    assert (state["output"], len(state["messages"])) == ({"placedOn": "2020-01-02"}, 3)


async def test_a_model_that_cannot_stream_and_deps_and_an_extended_builder(server, namespace):
    @contextlib.asynccontextmanager
    async def lifespan():
        yield "pool"

    app, ended = Queuety(server.url, namespace=namespace, lifespan=lifespan), asyncio.Queue()
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart(info.instructions)]))
    agent = Agent(model, instructions=lambda ctx: ctx.deps)

    @app.job
    async def note(tenant: str):
        ended.put_nowait(tenant)

    async def deps(pool, state):
        return f"{pool} of {state['tenant']}"

    chat = agent_session(app, agent, name="chat", stream=False, deps=deps)
    chat = chat.after(0.5, "closed").index_by("tenant").on_end(note)
    other = agent_session(app, agent, name="other", stream=False)
    async with app, app.worker():
        for builder, reply in ((chat, "pool of acme"), (other, "pool")):
            sent = await builder.send("t", "message", {"text": "hi"}, start_with={"tenant": "acme"})
            assert (await first_chunk(app.get_run(sent.machine_id))).text == reply
        assert await ended.get() == "acme"
        (row,) = await app.list_runs(name="chat", where={"tenant": "acme"})
        assert (await app.get_run(row.id).status()).current_state == "closed"


async def test_tools_run_at_once_and_only_one_that_failed_runs_again(h, provider):
    agent, both, keys = Agent(provider.model), asyncio.Barrier(2), []

    @agent.tool_plain
    async def work(fails: bool):
        keys.append((fails, idempotency_key()))
        if len(keys) <= 2:
            await both.wait()
            if fails:
                raise ConnectionError
            await asyncio.sleep(0.05)
        return fails

    @agent.tool_plain
    def in_a_thread():
        keys.append((None, idempotency_key()))

    twins = [call("work", "same", fails=False), call("work", "same", fails=True)]
    provider.script = [twins, [call("in_a_thread", "same")], ["Done."]]
    run = await start(h.app, agent)
    await say(h, run)
    await h.advance(5)
    assert [fails for fails, _ in keys] == [False, True, True, None]
    assert len(set(keys)) == len({key for _, key in keys}) == 3
    assert provider.seen(1)[2:] == [("tool", "false"), ("tool", "true")]
    with pytest.raises(InvalidValue, match="for a tool"):
        idempotency_key()


@pytest.mark.parametrize("kind", ["not JSON", "defers"])
async def test_a_tool_that_a_session_cannot_serve_fails_the_turn_at_once(h, provider, kind):
    def tool():
        if kind == "defers":
            raise CallDeferred
        return object()

    provider.script = [[call("tool")], ["Fine."]]
    run = await start(h.app, Agent(provider.model, tools=[tool]))
    assert kind in (await say(h, run))["error"]["message"]
    assert (await say(h, run))["output"] == "Fine."


@pytest.mark.parametrize("visibility", ["public", "redacted", "private"])
async def test_readers_get_as_much_of_a_tool_as_it_allows(h, provider, visibility):
    agent = Agent(provider.model)
    agent.tool_plain(name="double", ui_visibility=visibility)(lambda n: n * 2)
    provider.script = [[call("double", n=2)], ["4"]]
    run = await start(h.app, agent)
    await say(h, run)
    chunks = [chunk for event in await run.timeline() for chunk in event.chunks or ()]
    named = {"tool_call_id": "double", "tool_name": "double"}
    result = {"content": "4" if visibility == "public" else None, "outcome": "success"}
    expected = [named | {"args": {"n": 2}}, named | result] if visibility != "private" else []
    assert [chunk.value for chunk in chunks[:-1]] == expected


@pytest.mark.parametrize("event", ["stop", "close"])
async def test_a_stop_keeps_the_partial_reply_marked(app, provider, event):
    provider.script = [["Once upon", HANG], ["Fine."]]
    run = await start(app, Agent(provider.model, system_prompt="Be brief."))
    async with app.worker():
        await run.send("message", {"text": "story"})
        await first_chunk(run)
        partial = (await run.call(event)).state["messages"][-1]
        assert (partial["parts"][0]["content"], partial["state"]) == ("Once upon", "interrupted")
        if event == "stop":
            await run.call("stop")
            await run.call("message", {"text": "next"})
            said = ["Be brief.", "story", "Once upon", "next"]
            assert [content for _, content in provider.seen()] == said


async def test_a_stop_keeps_a_finished_tools_result_and_answers_the_other_call(app, provider):
    agent, gate = Agent(provider.model), Gate()
    agent.tool_plain(name="slow")(gate.hold)
    agent.tool_plain(name="quick")(lambda: ToolReturn("paid", content="A receipt."))
    provider.script = [[call("slow"), call("quick")], ["Fine."]]
    run = await start(app, agent)
    async with app.worker():
        await run.send("message", {"text": "go"})
        async for chunk in run.watch(kinds=["chunk"]):
            if chunk.kind == "tool_result":
                break
        await run.send("stop")
        await gate.cancelled.wait()
        assert (await run.call("message", {"text": "next"})).state["output"] == "Fine."
    results = {m["tool_call_id"]: m["content"] for m in provider.requests[1]["messages"][2:4]}
    assert results["quick"] == "paid" and "interrupted" in results["slow"]
    assert provider.seen()[4:] == [("user", "A receipt."), ("user", "next")]


async def test_messages_during_a_reply_wait_their_turn(h, provider):
    provider.script = [["A"], ["B"], ["C"]]
    run = await start(h.app, Agent(provider.model))
    for text in "abc":
        await run.send("message", {"text": text})
    await h.drain()
    assert [content for _, content in provider.seen()] == list("aAbBc")


async def test_quick_interrupts_lose_no_message(app, provider):
    provider.script = [["Once", HANG], ["Fine."]]
    run = await start(app, Agent(provider.model), on_busy="interrupt")
    async with app.worker(grace=0):
        await run.send("message", {"text": "a"})
        await first_chunk(run)
        await app.pause_queue("default")
        for text in "bcd":
            await run.send("message", {"text": text})
        await app.resume_queue("default")
        await run.wait("idle", timeout=20)
    assert [content for _, content in provider.seen()] == ["a", "Once", "b", "c", "d"]


async def test_a_message_during_even_the_first_reply_can_be_rejected(app, provider):
    chat = agent_session(app, Agent(provider.model), name="chat", on_busy="reject")
    await chat.send("t", "message", {"text": "a"}, start_with={})
    with rejected("busy"):
        await chat.send("t", "message", {"text": "b"})


async def test_bad_input_is_refused(app, provider):
    run = await start(app, Agent(provider.model))
    for payload in ({}, {"text": ""}, {"text": 1}):
        with rejected("invalid_payload", "text"):
            await run.send("message", payload)
    await run.send("message", {"text": "hi", "messages": [], "role": "system"})
    (message,) = (await run.status()).state["messages"]
    assert [part["part_kind"] for part in message["parts"]] == ["user-prompt"]
    agent_session(app, Agent(provider.model), name="twice")
    with pytest.raises(DefinitionError, match="agent_session made one each time"):
        agent_session(app, Agent(provider.model), name="twice")
    with pytest.raises(DefinitionError, match="on_busy"):
        agent_session(app, Agent(provider.model), name="x", on_busy="wait")
    with pytest.raises(DefinitionError, match="max_attempts"):
        agent_session(app, Agent(provider.model), name="y", max_attempt=1)


GROUPS = {"concurrency_group": ["tokens", "tenant:{tenant}"]}


async def tokens_left(app):
    return round((await app.budget_usage(group="tokens")).tokens)


async def test_each_request_takes_an_estimate_and_settles_with_its_usage(app, provider):
    await app.set_budget(group="tokens", rate=1, per=3600, burst=10_000)
    agent = Agent(provider.model)
    agent.tool_plain(name="big")(lambda: "x" * 4000)
    provider.script = [[call("big")], [HANG]]
    run = await start(app, agent, {"tenant": "acme"}, **GROUPS)
    async with app.worker(grace=0):
        await run.send("message", {"text": "hi"})
        await provider.hanging.wait()
        # The first is settled. The second is that, its tool's result, and room for a reply.
        assert 10_000 - await tokens_left(app) == pytest.approx(100 + 100 + 1000 + 500, abs=5)


async def test_a_429_holds_the_shared_group_and_costs_no_tokens_or_attempts(h, provider):
    await h.app.set_budget(group="tokens", rate=1, per=3600, burst=10_000)
    chat = agent_session(h.app, Agent(provider.model), name="chat", max_attempts=1, **GROUPS)
    runs = [h.app.get_run(await chat.dispatch({"tenant": tenant})) for tenant in "ab"]
    provider.script = [429, ["Fine."], ["Fine."]]
    for run in runs:
        await say(h, run)
    await h.advance(25)
    assert (len(provider.requests), await tokens_left(h.app)) == (1, 10_000)
    await h.advance(10)
    assert [(await run.status()).state["output"] for run in runs] == ["Fine."] * 2
    assert await tokens_left(h.app) == 9_800


async def test_a_message_too_large_for_the_budget_does_not_spoil_the_session(h, provider):
    await h.app.set_budget(group="model:chat", rate=2000, per=60)
    provider.script = [["Fine."]]
    run = await start(h.app, Agent(provider.model))
    error = (await say(h, run, "x" * 10_000))["error"]
    assert "model:chat" in error["message"] and error["unanswered"] == ["x" * 10_000]
    assert (await say(h, run))["output"] == "Fine."
    assert provider.seen() == [("user", "hi")]


async def test_a_server_error_is_retried_and_a_saved_reply_is_not_paid_for_again(h, provider):
    await h.app.set_budget(group="model:chat", rate=1, per=3600, burst=10_000)
    agent, failures = Agent(provider.model), [ConnectionError()]

    @agent.output_validator
    def flaky(output: str):
        if failures:
            raise failures.pop()
        return output

    provider.script = [500, ["Hello ", "there"]]
    run = await start(h.app, agent)
    await say(h, run)
    await h.advance(30)
    assert (await run.status()).state["output"] == "Hello there"
    assert (len(provider.requests), await streamed(run)) == (2, ("Hello there", []))
    assert round((await h.app.budget_usage(group="model:chat")).tokens) == 9_900


@pytest.mark.parametrize("error", [ModelRateLimitError("m", "slow down"), ModelHTTPError(429, "m")])
async def test_a_429_in_the_middle_of_a_reply_does_not_repeat_its_text(h, error):
    errors = [error]

    async def model(messages, info):
        yield "Hello "
        if errors:
            raise errors.pop()
        yield "there"

    run = await start(h.app, Agent(FunctionModel(stream_function=model)), max_attempts=1)
    await say(h, run)
    await h.advance(6)
    assert await streamed(run) == ("Hello there", [])


async def test_a_slow_link_gets_few_writes_and_all_of_the_text(provider):
    provider.script = [[f"{n} " for n in range(500)]]
    expected = "".join(provider.script[0])
    with RedisServer() as redis:
        async with Proxy(redis) as proxy, Queuety(proxy.url) as app, app.worker():
            run, proxy.delay = await start(app, Agent(provider.model)), 0.05
            await run.call("message", {"text": "count"}, timeout=60)
            chunks = (await run.trace()).chunks
    assert "".join(chunk.text for chunk in chunks) == expected
    assert len(chunks) < 100
