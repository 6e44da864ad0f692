"""The application that the wide parts drive, served by the ordinary worker command."""

import asyncio
import time

from queuety_async import Queuety, append

STEPS = 10

app = Queuety()


@app.job
async def noop(number: int) -> int:
    return number


@app.job(concurrency_group="provider")
async def metered(number: int) -> float:
    return time.monotonic()


@app.job(concurrency_group="tenant:{tenant}")
async def for_tenant(tenant: int) -> int:
    return tenant


@app.job(max_attempts=1)
async def doomed(number: int) -> None:
    raise ValueError(number)


async def think(state):
    began = time.monotonic()
    await asyncio.sleep(state["seconds"])
    return {"began": began, "ended": time.monotonic(), "_event": "thought"}


async def speak(state, ctx):
    for _ in range(state["chunks"]):
        await asyncio.sleep(state["pause"])
        await ctx.chunk(str(time.monotonic()))
    return "spoken"


async def answer():
    return "answered"


async def count_lines(state):
    line = {"role": "assistant", "text": f"That makes {len(state['transcript'])} lines."}
    return {"transcript": append(line), "_event": "replied"}


async def add_one(state):
    return {"count": state["count"] + 1}


async def double(item):
    return {"doubled": 2 * item}


async def start_children(state, ctx):
    for _ in range(state["children"]):
        ctx.start(ticket, {"tenant": "child"})
    return "started"


def regions(count):
    chart = app.machine("regions").state("all", parallel=True)
    for name in map(str, range(count)):
        chart = chart.state(name, parent="all")
        chart = chart.state(f"{name} off", parent=name).on("flip", f"{name} on")
        chart = chart.state(f"{name} on", parent=name).on("flip", f"{name} off")
    return chart


ticket = app.machine("indexed_ticket").index_by("tenant").state("open")
chain = app.workflow("chain")
for _ in range(STEPS):
    chain = chain.then(add_one)
doubling = app.workflow("doubling").for_each("items", double, result_key="doubled")

# fmt: off
conversation = app.register(
    app.machine("conversation")
    .state("open").after(30 * 86_400, "closed")
        .on("note", None, merge=True)
        .on("say", None, append_to="transcript")
        .on("ask", "answering")
        .on("close", "closed")
    .state("answering").action(answer).on("answered", "open")
    .state("closed", "completed")
)
chat = (
    app.machine("counted_chat")
    .state("open").on("say", "replying", append_to="transcript").on("note", None)
    .state("replying").action(count_lines).on("replied", "open")
)
household = (
    app.machine("household")
    .state("starting").action(start_children).on("started", "settled")
    .state("settled")
)
thinker = (
    app.machine("thinker")
    .state("thinking").action(think).on("thought", "done")
    .state("done", "completed")
)
speaker = (
    app.machine("speaker")
    .state("ready").on("go", "speaking")
    .state("speaking").action(speak).on("spoken", "done")
    .state("done", "completed")
)
sleeper = (
    app.machine("sleeper")
    .state("asleep").after("seconds", "awake")
    .state("awake", "completed")
)
# fmt: on
