"""Kill the worker at each point of one turn. Only the call in flight may be made again."""

import asyncio
import os
import signal
import subprocess
from collections import defaultdict

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.agents import killed
from tests.agents.provider import HANG, as_read, call
from tests.support.waiting import eventually


@pytest.fixture
async def witness():
    """It keeps the keys that each name came with, and hangs at the calls in `hangs_at`."""

    async def note(request):
        name = request.match_info["name"]
        server.keys[name].append(await request.text())
        if (name, len(server.keys[name])) in server.hangs_at:
            await asyncio.Event().wait()
        return web.Response()

    routes = web.Application()
    routes.router.add_post("/{name}", note)
    async with Server(routes, host="127.0.0.1") as server:
        server.keys = defaultdict(list)
        yield server


@pytest.fixture
async def replace_worker(spawn, provider, witness):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    url = f"http://127.0.0.1:{witness.port}"
    parent, living = spawn("-m", killed.__name__, provider.url, url, **pipes), []

    def kill():
        while living:
            os.kill(living.pop(), signal.SIGKILL)

    async def replace():
        kill()
        parent.stdin.write(b"\n")
        living.append(int(await asyncio.to_thread(parent.stdout.readline)))

    yield replace
    kill()


async def test_a_turn_outlives_a_kill_at_each_of_its_points(app, provider, witness, replace_worker):
    first = ["Let me ", "look. ", call("quick"), call("slow"), call("refund")]
    provider.script = [[HANG], first, ["All ", HANG], ["All ", "done."]]
    witness.hangs_at = {("replied", 1), ("slow", 1), ("refund", 1), ("replied", 3)}
    chat = killed.session(app, provider.model, None)
    sent = await chat.send("t", "message", {"text": "go"}, start_with={})
    run, chunks, keys = app.get_run(sent.machine_id), [], witness.keys

    async def read():
        """A reader that reconnects after each chunk."""
        while True:
            chunks.append(await anext(run.watch(chunks[-1].cursor if chunks else None, ["chunk"])))

    async def is_asking():
        return (await run.status()).current_state == "awaiting_approval"

    points = {
        "before the model's first byte": lambda: provider.requests,
        "with a reply saved, and not committed": lambda: keys["replied"],
        "with one tool done": lambda: (
            keys["slow"] and ("tool_result", "quick") in as_read(chunks)[1]
        ),
        "while an approval is open": is_asking,
        "in the approved tool": lambda: keys["refund"],
        "in the middle of the text": lambda: as_read(chunks)[0].endswith("All "),
        "with the last reply saved": lambda: len(keys["replied"]) == 3,
    }
    reading = asyncio.create_task(read())
    await replace_worker()
    for point, reached in points.items():
        await eventually(reached, timeout=40)
        await replace_worker()
        if point == "while an approval is open":
            await run.send("approve", if_visit=(await run.status()).visit)
    state = (await run.wait("idle", timeout=40)).state
    assert (state["output"], state["error"], len(state["messages"])) == ("All done.", None, 4)
    assert (len(provider.requests), provider.script) == (4, [])
    tools = ("quick", "slow", "refund")
    assert [(len(keys[name]), len(set(keys[name]))) for name in tools] == [(1, 1), (2, 1), (2, 1)]
    assert len({keys[name][0] for name in tools}) == 3

    stored = [chunk for event in await run.timeline(1000) for chunk in event.chunks or ()]
    await eventually(lambda: chunks[-1].cursor == stored[-1].cursor)
    reading.cancel()
    text, emitted = as_read(chunks)
    assert text == "Let me look. All done."
    assert sorted(emitted) == sorted((k, n) for k in ("tool_call", "tool_result") for n in tools)
