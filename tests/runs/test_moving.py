"""A run that is exported goes on, wherever it is imported, from exactly there."""

import asyncio
import hashlib

import pytest
import zstandard

from queuety_async import InvalidValue, LimitExceeded, Queuety, WrongStatus, append
from queuety_async.store.operations import moving
from queuety_async.testing import harness

DAY = 86_400


def declare(app, calls):
    async def think(ctx, event_payload):
        await ctx.chunk("thinking")
        await ctx.put_artifact("draft", event_payload["text"])
        return {"said": append(event_payload["text"]), "_event": "asked"}

    async def call_tool(event_payload):
        calls.append(event_payload)
        return "called"

    async def double(item):
        calls.append(item)
        return 2 * item

    chat = (
        app.machine("chat")
        .defer("close")
        .state("idle")
        .on("say", "thinking")
        .state("thinking")
        .action(think)
        .on("asked", "asking")
        .state("asking")
        .on("approve", "calling")
        .after(DAY, "idle")
        .state("calling")
        .action(call_tool)
        .on("called", "done")
        .state("done")
        .on("close", "closed")
        .state("closed", "completed")
    )
    return chat, app.workflow("flow").for_each("items", double, "all", concurrency=2)


@pytest.fixture
async def source(server):
    async with harness(Queuety(shards=4), url=server.url) as tools:
        yield tools


@pytest.fixture
def calls():
    return []


@pytest.fixture(params=[1, 4])
async def target(request, server, calls):
    async with harness(Queuety(shards=request.param), url=server.url) as tools:
        tools.chat, _ = declare(tools.app, calls)
        yield tools


async def asking(source, text="hello", key="thread"):
    chat, _ = declare(source.app, [])
    run = source.app.get_run(await chat.dispatch(idempotency_key=key))
    await run.call("say", {"text": text}, event_id="first")
    return chat, run


@pytest.mark.parametrize("text", ["hello", "x" * 3_000_000], ids=["small", "large"])
async def test_an_approved_call_that_is_queued_is_made_in_the_harness(source, target, calls, text):
    chat, run = await asking(source, text)
    await source.app.migrate_machine(run.id, chat.version("2"))
    await run.send("close")
    await run.send("approve", {"tool": "refund"})
    copy = target.app.get_run(await target.load(await run.export()))

    def told(events):
        return [(e.id, e.event, e.created_at, e.state_after, e.chunks) for e in events]

    assert told(await copy.timeline()) == told(await run.timeline())
    assert (await copy.artifact("draft")).content == text
    assert [row.id for row in await target.app.list_runs(state="calling")] == [copy.id]
    assert await target.chat.find("thread") == copy.id
    assert (await copy.send("say", event_id="first")).outcome == "duplicate"
    assert (await copy.wait(timeout=20)).current_state == "closed"
    assert calls == [{"tool": "refund"}]
    await copy.delete()
    assert await target.app.machine_counts() == []


async def test_a_timer_keeps_its_deadline(source, target):
    copy = target.app.get_run(await target.load(await (await asking(source))[1].export()))
    await target.advance(DAY - 60)
    assert (await copy.status()).current_state == "asking"
    await target.advance(120)
    assert (await copy.status()).current_state == "idle"


async def test_an_open_fan_out_runs_what_was_left(source, target, calls):
    reached = asyncio.Event()

    async def double(item):
        if item > 2:
            reached.set()
            await asyncio.Event().wait()
        return 2 * item

    flow = source.app.workflow("flow").for_each("items", double, "all", concurrency=1)
    run = source.app.get_run(await flow.dispatch({"items": [1, 2, 3, 4]}))
    waiting = asyncio.ensure_future(run.wait())
    await reached.wait()
    done = await target.app.get_run(await target.load(await run.export())).wait(timeout=20)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert [each["output"] for each in done.state["all"]["results"]] == [2, 4, 6, 8]
    assert calls == [3, 4]


async def test_an_imported_run_is_found_by_its_indexed_keys(source, target):
    ticket = source.app.machine("ticket").index_by("tenant").state("open").on("note", None)
    run = source.app.get_run(await ticket.dispatch({"tenant": "acme"}))
    copy = await target.load(await run.export())
    found = await target.app.list_runs(name="ticket", where={"tenant": "acme"})
    assert [(row.id, row.indexed) for row in found] == [(copy, {"tenant": "acme"})]
    await target.app.get_run(copy).delete()
    assert await target.app.list_runs(name="ticket", where={"tenant": "acme"}) == []


async def test_a_child_ends_although_its_parent_was_left_behind(source, target):
    child = source.app.machine("child").state("on").on("end", "off").state("off", "completed")

    async def start(ctx):
        return {"child": ctx.start(child, on_done="done")}

    parent = source.app.machine("parent").state("a").action(start).on("done", None)
    parents = [await parent.dispatch(idempotency_key=key) for key in "abcdef"]
    await source.drain()
    child_id = (await source.app.machine_status(max(parents))).state["child"]
    copy = target.app.get_run(await target.load(await source.app.get_run(child_id).export()))
    assert (await copy.call("end")).status == "completed"
    await target.drain()
    await copy.delete(cascade=True)
    assert await target.app.list_runs() == []


async def test_a_run_or_key_that_is_here_already_is_refused(source, target, server):
    bundle = await (await asking(source))[1].export()
    with pytest.raises(WrongStatus, match="here already"):
        await source.load(bundle)
    holder = await target.chat.dispatch(idempotency_key="thread")
    keys = set(server.client.keys(f"{target.app._settings.namespace}:*"))
    with pytest.raises(WrongStatus, match=f"'{holder}' has its idempotency key"):
        await target.load(bundle)
    assert set(server.client.keys(f"{target.app._settings.namespace}:*")) == keys


async def test_an_import_that_stops_leaves_nothing_and_can_be_run_again(
    source, target, server, monkeypatch
):
    bundle = await (await asking(source))[1].export()

    async def stop(*_):
        raise ConnectionError

    for wait in (0, 7200):
        with monkeypatch.context() as patched, pytest.raises(ConnectionError):
            patched.setattr(moving, "finish_import", stop)
            await target.load(bundle)
        assert await target.app.list_runs() == []
        await target.advance(wait)
    assert server.client.keys(f"{target.app._settings.namespace}:*:[rstc]:*") == []
    assert (await target.app.machine_status(await target.load(bundle))).state == {"said": ["hello"]}


async def test_a_bad_bundle_is_refused_by_its_cause(source, monkeypatch):
    good = await (await asking(source))[1].export()
    body = zstandard.compress(b"not a run")
    for bad, message in [
        (good[:-1], "cut short or altered"),
        (good[:60] + b"?" + good[61:], "cut short or altered"),
        (good[:12] + b"\x63" + good[13:], "format 99"),
        (good[:13] + hashlib.sha256(body).digest() + body, "damaged"),
        (b"", "not a bundle"),
        ("text", "not a bundle"),
    ]:
        with pytest.raises(InvalidValue, match=message):
            await source.load(bad)
    monkeypatch.setattr("queuety_async.model.limits.BUNDLE_BYTES", 100)
    with pytest.raises(LimitExceeded, match="at most"):
        await source.load(good)


@pytest.mark.parametrize("is_sync", [True, False])
async def test_a_run_that_is_deleted_and_imported_again_runs_its_queued_action(source, is_sync):
    async def slowly():
        await asyncio.sleep(0.1)
        return "done"

    action = source.app.action(name="work")((lambda: "done") if is_sync else slowly)
    machine = source.app.machine("m").state("a").action(action).on("done", "b")
    run = source.app.get_run(await machine.state("b", "completed").dispatch())
    bundle = await run.export()
    await run.delete()
    await source.drain()
    await source.load(bundle)
    assert (await run.wait(timeout=10)).status == "completed"
