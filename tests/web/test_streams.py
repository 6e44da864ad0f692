"""Server-sent events: what they hold, and that they resume exactly."""

import asyncio

import pytest

from queuety_async import Queuety
from tests.charts.test_operating import order
from tests.support.servers import RedisServer
from tests.support.waiting import eventually
from tests.web.hosts import frames, read_stream, served

WORDS = ["one ", "two\n\nevent: end\n", "three"]


@pytest.fixture
async def finished(app, review):
    run_id = await review.dispatch({"words": WORDS, "token": "secret token"})
    async with app.worker():
        for event in ("write", "redo", "approve"):
            await app.machine_call(run_id, event, timeout=20)
    return run_id


async def test_by_default_a_stream_has_only_chunks_and_state_names(client, finished):
    found = await read_stream(client, client.base_url.join(f"/own/{finished}?detail=state"))
    drafting = ["drafting", *WORDS, "reviewing"]
    told = [frame.data.get("state") or frame.data.get("text") for frame in found[:-1]]
    assert told == ["idle", *drafting, *drafting, "done"]
    assert found[-1][1:] == ("end", {"status": "completed"})
    assert "secret" not in repr(found)


async def test_more_is_sent_when_it_is_asked_for(client, finished):
    url = f"api/machines/{finished}/stream?detail="
    events = await read_stream(client, url + "events")
    assert "secret draft" in repr(events)
    assert "secret token" not in repr(events)
    assert "secret token" in repr(await read_stream(client, url + "state"))


@pytest.mark.parametrize("detail", ["names", "events"])
async def test_a_stream_resumes_from_any_frame_with_no_gap_or_repeat(client, finished, detail):
    url = f"api/machines/{finished}/stream?detail={detail}&after=0"
    whole = await read_stream(client, url)
    for place, frame in enumerate(whole):
        if frame.id != whole[-1].id:
            assert await read_stream(client, url, after=frame.id) == whole[place + 1 :]
    assert (await client.get(url, headers={"last-event-id": whole[-1].id})).status_code == 204


async def test_a_workflows_stream_names_each_step_once(app, client, report):
    run_id = await report.dispatch()
    await app.signal(run_id, "go")
    url = client.base_url.join(f"/own/{run_id}")
    async with app.worker():
        whole = await read_stream(client, url)
    assert [frame.data.get("state") for frame in whole] == ["gather", "hold", "publish", None]
    assert await read_stream(client, url, after=whole[1].id) == whole[2:]


async def test_a_cursor_that_is_not_of_the_run_is_refused(client, finished):
    url = f"api/machines/{finished}/stream"
    for cursor in ("junk", "9999", "1.", "-1"):
        assert (await client.get(url, headers={"last-event-id": cursor})).status_code == 422
    assert [frame.event for frame in await read_stream(client, url, "1.999")] == ["refused"]
    assert (await client.get(client.base_url.join("/own/junk"))).status_code == 404


async def test_a_reader_that_leaves_is_forgotten(app, client, review):
    run_id = await review.dispatch()
    listeners = app._runtime.shard_of_run(run_id).hints.subscriptions
    async with client.stream("GET", f"api/machines/{run_id}/stream") as response:
        arriving = frames(response)
        await anext(arriving)
        assert listeners
    await eventually(lambda: not listeners)


async def test_deleting_a_run_ends_its_stream(app, client, review):
    run_id = await review.dispatch()
    async with client.stream("GET", f"api/machines/{run_id}/stream") as response:
        arriving = frames(response)
        await anext(arriving)
        await app.delete_machine(run_id)
        assert [frame.data async for frame in arriving][-1] == {"status": "deleted"}


async def test_a_page_that_loads_during_a_reply_gets_all_of_it(app, client):
    async def reply(ctx):
        await ctx.chunk(f"visit {ctx.visit}")
        await ctx.emit("end", {"n": 1})
        return "again" if ctx.visit == 1 else await asyncio.Event().wait()

    builder = app.machine("m").defer("later").state("a").action(reply).on("again", "a")
    run = app.get_run(await builder.on("later", "a").dispatch())
    async with app.worker(grace=0):
        await read_stream(client, f"api/runs/{run.id}/stream", until=is_second_value)
        for _ in range(45):
            await run.send("later")
        url = f"api/runs/{run.id}/stream?visit_at={(await run.status()).cursor}"
        found = await read_stream(client, url, until=is_second_value)
        assert await read_stream(client, url, found[0].id, until=is_second_value) == found[1:]
    place = {"visit": 2, "attempt": 1}
    assert [frame[1:] for frame in found] == [
        ("chunk", {"kind": "text", "text": "visit 2", **place}),
        ("chunk", {"kind": "end", "text": "", "value": {"n": 1}, **place}),
    ]


def is_second_value(frame):
    return "value" in frame.data and frame.data["visit"] == 2


async def test_in_an_outage_a_stream_is_empty_so_that_its_reader_comes_back(host):
    with RedisServer() as redis:
        async with Queuety(redis.url, call_timeout=0.3) as app, served(host, app) as client:
            run_id = await app.machine("m").state("a").dispatch()
            redis.kill()
            for url in (client.base_url.join(f"/own/{run_id}"), f"api/runs/{run_id}/stream"):
                reply = await client.get(url)
                assert (reply.status_code, reply.text) == (200, "retry: 1000\n\n")
                assert reply.headers["content-type"].startswith("text/event-stream")


async def test_a_charts_stream_has_its_active_states_and_resumes_exactly(app, client):
    flat = app.machine("order").state("new").on("look", None)
    run = app.get_run(await flat.dispatch())
    await app.migrate_machine(
        run.id, order(app).on("drop", "gone").state("gone", "cancelled"), {"new": "unpaid"}
    )
    for event in ("pay", "ship", "hold", "release", "hold", "drop"):
        await run.send(event)
    url = f"api/runs/{run.id}/stream"
    whole = await read_stream(client, url)
    assert [frame.data for frame in whole[:5]] == [
        {"state": "new"},
        {"state": "active", "active_states": ["unpaid", "waiting"]},
        {"state": "active", "active_states": ["paid", "waiting"]},
        {"state": "active", "active_states": ["paid", "shipped"]},
        {"state": "on_hold", "active_states": ["on_hold"]},
    ]
    for place, frame in enumerate(whole[:-2]):
        assert await read_stream(client, url, after=frame.id) == whole[place + 1 :]


async def test_a_reply_arrives_whole_though_another_region_has_moved_since(app, client):
    async def talk(ctx):
        await ctx.chunk("first")
        await asyncio.Event().wait()

    chart = order(app).state("talking", parent="active").action(talk)
    run = app.get_run(await chart.dispatch())
    async with app.worker(grace=0):
        await anext(run.watch(kinds=["chunk"]))
        await run.send("pay")
        url = f"api/runs/{run.id}/stream?visit_at={(await run.status()).cursor}"
        found = await read_stream(client, url, until=lambda frame: frame.event == "chunk")
    assert found[-1].data["text"] == "first"
