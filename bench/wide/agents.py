"""What a session adds to a Pydantic AI agent's turn. The model answers at once."""

import statistics
import time

from bench.load import expect
from bench.meter import Meter
from bench.wide.app import app
from bench.wide.stage import no_worker

WORDS = ["word "] * 100


async def _drop(ctx, events):
    async for _ in events:
        pass


async def _timed(call):
    began = time.perf_counter()
    return await call, (time.perf_counter() - began) * 1000


async def agents(run):
    """A turn of an agent, in a session and alone."""
    # The other parts, and their processes, are spared these imports.
    from pydantic_ai import Agent, ModelMessagesTypeAdapter, ModelRequest, ModelResponse, TextPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    from queuety_async.integrations.pydantic_ai import agent_session

    async def model(messages, info):
        asks = messages[-1].parts[-1].content == "one tool call"
        for piece in [{0: DeltaToolCall("look_up", "{}")}] if asks else WORDS:
            yield piece

    agent = Agent(FunctionModel(stream_function=model))
    agent.tool_plain(name="look_up")(lambda: "x" * 500)
    chat, turns = agent_session(app, agent, name="agent"), run.size(20)
    exchange = [ModelRequest.user_text_prompt("x" * 100), ModelResponse([TextPart("".join(WORDS))])]
    async with no_worker() as server, app.worker():
        for earlier in (0, run.size(100), run.size(1000)):
            for text in ("text", "one tool call"):
                history, ours, alone = exchange * earlier, [], []
                stored = ModelMessagesTypeAdapter.dump_python(history, mode="json")
                session = app.get_run(await chat.dispatch({"messages": stored}))
                await session.call("message", {"text": text})
                with Meter(server) as meter:
                    for _ in range(turns):
                        status, took = await _timed(session.call("message", {"text": text}))
                        ours.append(took)
                        turn = agent.run(text, message_history=history, event_stream_handler=_drop)
                        result, took = await _timed(turn)
                        alone.append(took)
                        history = result.all_messages()
                expect("output", status.state["output"], result.output)
                figures = {
                    "session, ms": statistics.median(ours),
                    "agent alone, ms": statistics.median(alone),
                    "KB a turn": meter.bytes / turns / 1000,
                }
                run.record("agents", f"{text}, after {earlier:,} turns", figures)
