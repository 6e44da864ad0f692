"""A chat agent that streams its answers, can be interrupted, and asks before it uses a tool.

The model is a STAND-IN: it follows fixed rules and calls no service. To use a real one, yield a
client with the same `stream` method from `lifespan`.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta

from queuety_async import REMOVE, Chunk, Queuety, append


class StandInModel:
    """Not a language model. It yields words of text, or a dict that asks for a tool."""

    def __init__(self, seconds_per_word=0.03):
        self.seconds_per_word = seconds_per_word

    async def stream(self, history):
        last = history[-1]
        if last.get("role") == "tool":
            answer = f"The tool says: {last['text']}"
        elif last["text"].startswith("Email "):
            yield {"name": "send_email", "to": last["text"].removeprefix("Email ")}
            return
        elif "story" in last["text"]:
            answer = "Once upon a time " + "and then " * 500
        else:
            answer = f"You said: {last['text']}"
        for word in answer.split():
            await asyncio.sleep(self.seconds_per_word)
            yield word + " "


@contextlib.asynccontextmanager
async def lifespan():
    yield StandInModel()


app = Queuety(lifespan=lifespan)


@dataclass
class Message:
    """Only these fields are kept, so a sender cannot pose as the assistant or a tool."""

    text: str


@app.action(concurrency_group="llm", concurrency_limit=10)
async def think(state, ctx):
    words = []
    async for piece in ctx.deps.stream(state["history"]):
        if isinstance(piece, dict):
            return {"tool_call": piece, "_event": "tool_requested"}
        await ctx.chunk(piece)
        words.append(piece)
    answer = {"role": "assistant", "text": "".join(words).strip()}
    return {"history": append(answer), "_event": "answered"}


def keep_partial_answer(ctx):
    answer = {"role": "assistant", "text": ctx.interrupted.text.strip(), "stopped": True}
    return {"history": append(answer)} if answer["text"] else None


async def send_email(to, idempotency_key):
    """A stand-in too. A real provider would take the key, and send one email for it."""
    return f"sent to {to}"


def tool_result(text):
    result = {"role": "tool", "text": text}
    return {"history": append(result), "tool_call": REMOVE, "_event": "tool_finished"}


async def use_tool(state, ctx):
    to = state["tool_call"]["to"]
    return tool_result(await ctx.once("email", send_email, to, ctx.idempotency_key))


async def decline_tool():
    return tool_result("not allowed")


# fmt: off
chat = (
    app.machine("chat").version("chat.v1")
    .defer("message")
    .on_any("close", "closed")
    .state("idle").on("message", "thinking", schema=Message, append_to="history")
    .state("thinking").action(think)
        .on("answered", "idle")
        .on("tool_requested", "awaiting_approval")
        .on("stop", "idle", interrupt=True, update=keep_partial_answer)
        .on_error("idle")
    .state("awaiting_approval")
        .on("approve", "using_tool", require_visit=True)
        .on("deny", "declining", require_visit=True)
        .after(timedelta(hours=1), "declining")
    .state("using_tool").action(use_tool).on("tool_finished", "thinking")
    .state("declining").action(decline_tool).on("tool_finished", "thinking")
    .state("closed", "completed")
)
# fmt: on


async def show_answer(receipt, stop_after=None):
    """Print what the agent streams after an event, until it waits again."""
    words = 0
    items = app.machine_watch(receipt.machine_id, receipt.cursor, ["chunk", "machine_waiting"])
    async for item in items:
        if not isinstance(item, Chunk):
            break
        print(item.text, end="", flush=True)
        words += 1
        if words == stop_after:
            await app.machine_event(receipt.machine_id, "stop")
    print("[stopped]" if stop_after else "")


async def main():
    async with app, app.worker():
        chat_id = await chat.dispatch()
        for text, stop_after in (("Hello", None), ("Tell me a story", 4)):
            print(f"> {text}")
            await show_answer(
                await app.machine_event(chat_id, "message", {"text": text}), stop_after
            )

        print("> Email team@example.com")
        asking = await app.machine_call(chat_id, "message", {"text": "Email team@example.com"})
        print(f"Approving {asking.state['tool_call']}")
        # The approval holds only for the call that was shown.
        await show_answer(await app.machine_event(chat_id, "approve", if_visit=asking.visit))
        await app.machine_event(chat_id, "close")


if __name__ == "__main__":
    asyncio.run(main())
