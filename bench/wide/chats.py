"""The memory that a long chat takes, however its action stores the history."""

import asyncio
import random
import string

from bench.load import expect
from bench.meter import Meter
from bench.wide.app import app
from bench.wide.stage import no_worker
from queuety_async import append

TURNS, ASKED, ANSWERED, CHUNK = 50, 400, 3540, 4
WAYS = ("append", "the whole list", "append, streamed in 4-character chunks")


def _text(length):
    return "".join(random.choices(string.ascii_lowercase + " " * 6, k=length))


async def reply(ctx, state, event_payload):
    answer = _text(ANSWERED)
    if state["way"] == WAYS[2]:
        await asyncio.gather(*(ctx.chunk(answer[n : n + CHUNK]) for n in range(0, ANSWERED, CHUNK)))
    said = [{"role": "user", **event_payload}, {"role": "assistant", "text": answer}]
    messages = state["messages"] + said if state["way"] == WAYS[1] else append(*said)
    return {"messages": messages, "_event": "replied"}


chat = app.machine("chat").index_by("tenant", "user").state("idle").on("message", "replying")
chat = chat.state("replying").action(reply).on("replied", "idle")


async def talk(way):
    run_id = await chat.dispatch({"way": way, "messages": []})
    for _ in range(TURNS):
        status = await app.machine_call(run_id, "message", {"text": _text(ASKED)})
    expect("messages", len(status.state["messages"]), 2 * TURNS)
    return status


async def chats(run):
    """Redis's memory for a chat of 50 turns and 200 KB."""
    async with no_worker() as server, app.worker():
        await talk(WAYS[0])
        for way in WAYS:
            count = run.size(10)
            with Meter(server) as meter:
                for _ in range(count):
                    await talk(way)
            run.record("chats", way, {"KB a chat": meter.bytes / count / 1000})
