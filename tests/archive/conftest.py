import asyncio
from pathlib import Path
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from queuety_async import Queuety, append, when
from queuety_async.store.operations import archiving
from queuety_async.testing import harness
from tests.support.s3 import S3Server, need_s3

HOUR, DAY = 3600, 86_400
LONG = "words " * 1000


def declare_chat(app):
    async def reply(ctx, event_payload):
        await asyncio.gather(*map(ctx.chunk, ("think", "ing")))
        await ctx.put_artifact("last", event_payload["text"])
        return {"messages": append(event_payload["text"]), "_event": "replied"}

    return (
        app.machine("chat")
        .index_by("tenant", "user")
        .defer("later")
        .state("idle")
        .on("say", "replying")
        .on("note", None, append_to="notes")
        .on("nap", "napping")
        .on("close", "closed", when.state("tenant") == "acme")
        .state("replying")
        .action(reply)
        .on("replied", "idle")
        .state("napping")
        .after(DAY, "idle")
        .on("later", None)
        .state("closed", "completed")
    )


async def talk(app, chat, text=LONG, key=None, turns=2):
    run = app.get_run(await chat.dispatch({"tenant": "acme"}, idempotency_key=key))
    for number in range(turns):
        await run.call("say", {"text": text}, event_id=f"turn-{number}", timeout=30)
    return run


async def figure(app, name):
    store = app._runtime.store
    surveys = [await archiving.survey(each, store.archive.settings) for each in store.shards]
    return sum(getattr(each, name) for each in surveys)


async def archived(app):
    return await figure(app, "runs")


async def archive_now(h):
    """Archive all that rests, without moving the clock."""
    archiver = h._worker._archiver
    with patch.object(archiver, "_settings", replace(archiver._settings, after_ms=0)):
        await h.drain()


def objects_in(folder):
    files = (each for each in Path(folder).rglob("*") if each.is_file())
    return sorted(each for each in files if each.name != "queuety-archive")


@pytest.fixture(scope="session")
def s3():
    need_s3()
    with S3Server() as started:
        yield started


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
async def h(server, namespace, folder):
    app = Queuety(shards=2)
    async with harness(app, url=server.url, namespace=namespace, archive=folder.as_uri()) as tools:
        yield tools


@pytest.fixture
def chat(h):
    return declare_chat(h.app)


@pytest.fixture
async def run(h, chat):
    """An archived chat."""
    run = await talk(h.app, chat, key="thread")
    await h.advance(HOUR + 1)
    assert await archived(h.app) == 1
    return run
