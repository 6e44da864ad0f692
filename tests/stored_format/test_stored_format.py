import json

import pytest

from queuety_async import EventRejected
from queuety_async.store.keys import FORMAT
from queuety_async.testing import harness
from tests.stored_format.shop import DATA, Shop
from tests.stored_format.snapshot import restore
from tests.stored_format.writing import FOLDER, write
from tests.support.servers import RedisServer


def load(server, path):
    """Also sets the namespace's clock back to when the file was written. Returns the ids."""
    about, *commands = map(json.loads, path.read_text().splitlines())
    restore(server.client, commands)
    for meta in server.client.keys("*:meta"):
        server.client.hset(meta, "clock", about["written_ms"] - server.client.time()[0] * 1000)
    return about["ids"]


async def finish_jobs(h, shop, ids):
    app = h.app
    assert await app.get_job(ids["done"]).result(timeout=0) == DATA
    assert (await shop.echo.with_options(unique="one").enqueue(value=0)).id == ids["delayed"]
    assert [job.id for job in await app.dead_letters()] == [ids["dead"]]
    await app.retry_job(ids["dead"])
    await app.resume_queue()
    assert [await app.get_job(label).result(timeout=20) for label in ids["labels"]] == [0, 1, 2, 3]
    assert (await app.job_status(ids["delayed"])).status == "pending"
    await h.advance(1000)
    for name in ("dead", "delayed", "pending"):
        assert await app.get_job(ids[name]).result(timeout=0) == DATA


async def finish_machines(h, shop, ids):
    app = h.app
    for name in ("finished", "running", "retrying", "queued"):
        assert await shop.order.find(name) == ids[name]
        done = await app.machine_wait(ids[name], timeout=20)
        assert done.current_state == "shipped"
        assert (done.state["data"], done.state["log"]) == (DATA, [{"n": 1}, 42])
        assert (await app.machine_artifact(ids[name], "receipt")).content == DATA
        trace = await app.machine_trace(ids[name])
        assert await app.machine_state_at(ids[name], trace.events[-1].id) == done.state
    quotes = [("quote",)] * (1 + ("acting chart" in ids))
    assert shop.calls == quotes, "only the runs that had not started lack a saved quote"
    again = await app.machine_event(ids["waiting"], "note", {"n": 1}, event_id="first note")
    assert again.outcome == "duplicate"
    await app.cancel_workflow(ids["to cancel"])
    await h.advance(86_400)
    assert ("remind", ids["waiting"]) in shop.calls
    assert (await app.machine_status(ids["waiting"])).current_state == "expired"


async def finish_workflows(h, shop, ids):
    app = h.app
    await app.approve_workflow(ids["in a child"], {"by": "late"})
    for name, weights, by in (("fanned out", [10, 20, 30], "early"), ("in a child", [10], "late")):
        done = await app.workflow_wait(ids[name], timeout=20)
        assert (done.status, done.state["approval"]) == ("completed", {"by": by})
        assert [each["output"]["weight"] for each in done.state["weights"]["results"]] == weights
        assert (await app.workflow_trace(ids[name])).events
    assert (await app.workflow_status(ids["to cancel"])).status == "cancelled"
    assert ("unreserve", ids["to cancel"]) in shop.calls


async def finish_charts(h, shop, ids):
    """Format 1 had none."""
    for name in ids.keys() & {"acting chart", "held chart"}:
        run = h.app.get_run(ids[name])
        if name == "held chart":
            assert (await run.call("release")).active_states == ["settled", "waiting"]
        await h.advance(7200)
        done = await run.status()
        assert (done.status, done.state["log"]) == ("completed", [42])
        assert (await run.trace()).events[-1].state_after == done.state


async def run_to_the_end(path):
    with RedisServer() as server:
        ids, shop = load(server, path), Shop(server.url, writing=False)
        async with shop.app as app:
            assert (await app.queue_stats()).parked == 3
        async with harness(shop.app, url=server.url, namespace="queuety") as h:
            for finish in (finish_jobs, finish_machines, finish_workflows, finish_charts):
                await finish(h, shop, ids)
            stats = await h.app.queue_stats()
            assert stats.pending == stats.running == stats.parked == stats.delayed == 0


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_stored_work_runs_to_the_end(number):
    await run_to_the_end(FOLDER / f"format-{number}.jsonl")


async def test_a_machine_of_format_1_merges_as_it_did():
    with RedisServer() as server:
        ids, shop = load(server, FOLDER / "format-1.jsonl"), Shop(server.url, writing=False)
        async with shop.app as app:
            fresh = await shop.order.dispatch()
            with pytest.raises(EventRejected, match='would replace "data"'):
                await app.machine_event(ids["waiting"], "pay", {"amount": 5, "data": 1})
            for machine_id in (ids["waiting"], fresh):
                await app.machine_event(machine_id, "pay", {"amount": 5, "by": "card"})
            assert (await app.machine_status(ids["waiting"])).state["by"] == "card"
            assert (await app.machine_status(fresh)).state == {}


async def test_reading_leaves_format_1_as_it_is_and_the_first_write_raises_it():
    with RedisServer() as server:
        ids, shop = load(server, FOLDER / "format-1.jsonl"), Shop(server.url, writing=False)

        def layouts():
            return {server.client.hget(meta, "layout") for meta in server.client.keys("*:meta")}

        async with shop.app as app:
            changes = server.client.info()["rdb_changes_since_last_save"]
            assert await app.missing_handlers() == []
            assert (await app.machine_trace(ids["finished"])).events
            assert await app.list_queues() and await app.list_workflows()
            assert server.client.info()["rdb_changes_since_last_save"] == changes
            assert layouts() == {b"1/2"}
            await app.resume_queue()
            assert layouts() == {b"2/2"}


async def test_filters_find_the_jobs_of_format_1_before_and_after_the_first_write():
    with RedisServer() as server:
        ids, shop = load(server, FOLDER / "format-1.jsonl"), Shop(server.url, writing=False)
        async with shop.app as app:
            delayed = [ids["delayed"]]
            for delay in (700, 800):
                found = await app.list_jobs(status="delayed", handler="echo")
                assert [job.id for job in found] == delayed
                parked = await app.list_jobs(status="parked", handler="print_label")
                assert parked and {job.id for job in parked} < set(ids["labels"])
                (dead,) = await app.dead_letters(handler="echo", error_class="ValueError")
                assert dead.id == ids["dead"]
                await app.resume_queue()
                delayed.append((await shop.echo.with_options(delay=delay).enqueue(value=0)).id)
            assert await app.purge_dead_letters(handler="echo", until=dead.updated_at) == 1


async def test_what_the_script_writes_today_runs_to_the_end(tmp_path):
    await write(tmp_path / "fresh.jsonl")
    await run_to_the_end(tmp_path / "fresh.jsonl")
