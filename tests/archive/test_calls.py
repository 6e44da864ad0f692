"""Every call gives the same answer for an archived run."""

import asyncio
import secrets

import pytest

from queuety_async import EventRejected, Queuety, RunNotFound, WrongStatus
from queuety_async.testing import harness
from tests.archive.conftest import DAY, HOUR, LONG, archived, declare_chat, figure, objects_in, talk


def run_keys(server, namespace):
    return sorted(key.split(b":")[2] for key in server.client.keys(f"{namespace}:*:[rstc]:*"))


async def everything_about(app, run):
    timeline = await run.timeline()
    return [
        timeline,
        await run.status(),
        await run.status(keys=["messages", "user"]),
        await run.trace(),
        await run.artifacts(),
        await run.children(),
        [await run.state_at(each.id) for each in timeline[:4]],
        await app.list_runs(),
        await app.machine_counts(),
        await app.list_queues(),
        await app.list_jobs(status="pending"),
    ]


@pytest.mark.parametrize("size", [3000, 700_000], ids=["small", "several pages"])
async def test_reads_give_the_same_answers_and_leave_it_archived(h, chat, server, namespace, size):
    run = await talk(h.app, chat, text := secrets.token_hex(size // 2), key="thread")
    await run.send("later", {"n": 1})
    before = await everything_about(h.app, run)
    await h.advance(HOUR - 60)
    assert await archived(h.app) == 0
    await h.advance(120)
    assert await everything_about(h.app, run) == before
    assert (await run.artifact("last")).content == text
    assert [row.id for row in await h.app.list_runs(where={"tenant": "acme"})] == [run.id]
    assert await chat.find("thread") == run.id
    assert (await run.wait("idle", timeout=5)).state["messages"] == [text] * 2
    assert (await h.app.migrate_machines(chat.version("2"), dry_run=True)).migrated == [run.id]
    assert run_keys(server, namespace) == [b"r"]

    assert (await run.call("say", {"text": "more"})).state["messages"] == [text, text, "more"]
    assert (await run.timeline())[: len(before[0])] == before[0]
    assert await archived(h.app) == 0


async def test_a_workflow_with_pages_signals_and_children_reads_the_same(h):
    async def fetch():
        return {"document": {"text": "x" * 600_000}}

    child = h.app.workflow("child").delay(1)
    flow = h.app.workflow("flow").then(fetch, "fetch").run_workflow("child", child)
    run = h.app.get_run(await flow.wait_for_signals(["a", "b"]).dispatch())
    await h.advance(5)
    await run.send("a", {"n": 1}, event_id="first")
    await h.drain()
    before = await everything_about(h.app, run)
    await h.advance(HOUR + 1)
    assert await everything_about(h.app, run) == before
    assert await archived(h.app) == 2
    await run.send("b")
    assert len((await run.wait(timeout=20)).state["document"]["text"]) == 600_000
    await h.advance(HOUR + 1)
    await h.app.rewind_workflow(run.id, "fetch")
    assert await archived(h.app) == 1


async def test_a_run_too_large_to_lend_is_brought_back_to_be_read(h, run, monkeypatch):
    monkeypatch.setattr("queuety_async.model.limits.LOAN_BYTES", 1000)
    assert (await run.status()).state["messages"] == [LONG] * 2
    assert await archived(h.app) == 0


async def test_small_and_busy_runs_stay(h, chat):
    await chat.dispatch({"tenant": "acme"})
    busy = await talk(h.app, chat)
    await h.app.pause_queue("default")
    await busy.send("say", {"text": "queued"})
    await h.advance(DAY)
    assert await archived(h.app) == 0


async def test_events_are_judged_as_ever(h, run):
    assert (await run.send("say", event_id="turn-0")).outcome == "duplicate"
    await h.advance(HOUR + 1)
    with pytest.raises(EventRejected):
        await run.send("unknown")
    await h.advance(HOUR + 1)
    await asyncio.gather(*(run.send("note", {"n": n}) for n in range(100)))
    assert sorted(each["n"] for each in (await run.status()).state["notes"]) == [*range(100)]
    await h.advance(HOUR + 1)
    assert (await run.call("close")).status == "completed"


async def test_control_calls_and_migration_bring_it_back(h, chat, run):
    for call, status in [(run.pause, "paused"), (run.resume, "waiting_event")]:
        await call()
        assert ((await run.status()).status, await archived(h.app)) == (status, 0)
        await h.advance(HOUR + 1)
    with pytest.raises(WrongStatus):
        await run.retry()
    fork = h.app.get_run(await run.fork())
    assert ((await fork.status()).state["messages"], await archived(h.app)) == ([LONG] * 2, 1)
    await h.app.migrate_machine(run.id, chat.version("2"))
    await h.advance(HOUR + 1)
    assert [row.id for row in await h.app.list_runs(version="2")] == [run.id]
    await run.cancel()
    assert (await run.status()).status == "cancelled"


async def test_a_timer_brings_it_back(h, run):
    await run.send("nap")
    await h.advance(DAY - 60)
    assert await archived(h.app) == 1
    await h.advance(120)
    assert ((await run.status()).current_state, await archived(h.app)) == ("idle", 0)


async def test_effects_bring_it_back_and_keep_their_order(h, run):
    @h.app.job
    async def notify(ctx, first: int) -> None:
        for number in range(first, first + 450):
            ctx.send(run.id, "note", {"n": number})

    # Jobs take the shards in turn, so one sends directly and one by the outbox.
    for first in (0, 450):
        await notify.enqueue(first)
        await h.advance(HOUR + 1)
        assert await archived(h.app) == 1
    assert [each["n"] for each in (await run.status()).state["notes"]] == [*range(900)]


async def test_a_watcher_sees_an_archived_run_go_on(h, run):
    cursor = (await run.timeline())[-1].cursor

    async def watch():
        return [each.text async for each in run.watch(cursor) if hasattr(each, "text")]

    watching = asyncio.ensure_future(watch())
    await h.advance(HOUR)
    assert await archived(h.app) == 1
    await run.call("say", {"text": "hello"})
    await run.send("close")
    assert await watching == ["think", "ing"]


async def test_it_is_exported_from_the_archive(h, run, server):
    async with harness(Queuety(), url=server.url) as other:
        declare_chat(other.app)
        copy = other.app.get_run(await other.load(await run.export()))
        assert len(await copy.timeline()) == len(await run.timeline())
        assert (await copy.call("say", {"text": "x"})).state["messages"] == [LONG, LONG, "x"]
    assert await archived(h.app) == 1


async def test_keep_for_and_purge_need_no_object_and_leave_none(h, chat, folder, server, namespace):
    for builder in (chat.keep_for(DAY), chat):
        await (await talk(h.app, builder)).send("close")
    await h.advance(HOUR + 1)
    stored = objects_in(folder)
    for each in stored:
        each.write_bytes(b"unreadable")
    await h.advance(DAY)
    assert (await archived(h.app), await h.app.purge_machines(0)) == (1, 1)
    assert (await archived(h.app), await figure(h.app, "bytes")) == (0, 0)
    assert (run_keys(server, namespace), await h.app.list_runs()) == ([], [])
    await h.advance(3 * DAY - 60)
    assert objects_in(folder)
    await h.advance(120)
    assert (objects_in(folder), await figure(h.app, "garbage")) == ([], 0)


async def test_deleting_a_live_one_tells_its_ending_from_its_state(h, chat):
    told = []

    @h.app.job
    async def ended(status: str, messages: list[str]) -> None:
        told.append((status, messages))

    run = await talk(h.app, chat.on_end(ended))
    await h.advance(HOUR + 1)
    await run.delete()
    await h.drain()
    assert told == [("cancelled", [LONG] * 2)]


async def test_erasure_deletes_every_object_of_the_family_at_once(h, chat, folder):
    bystander = await talk(h.app, chat)

    async def adopt(ctx):
        return {"children": [ctx.start(chat, {"tenant": "acme", "of": LONG}) for _ in "ab"]}

    parent = h.app.machine("parent").state("on").action(adopt).on("touch", None)
    run = h.app.get_run(await parent.dispatch({"about": LONG}))
    for _ in range(2):
        await run.send("touch")
        await h.advance(HOUR + 1)
    children = [h.app.get_run(each) for each in (await run.status()).state["children"]]
    await children[0].delete()
    (unfinished := objects_in(folder)[0].with_name("1#1")).write_text("half an object")
    assert len(objects_in(folder)) == 6
    await run.delete(cascade=True)
    left = {each.parent.name for each in objects_in(folder) if each != unfinished}
    assert left == {bystander.id}
    assert unfinished.exists() == (unfinished.parent.name == bystander.id)
    with pytest.raises(RunNotFound):
        await children[1].status()


async def test_keep_history_drops_the_history_of_an_archived_run(h, chat):
    run = await talk(h.app, chat.keep_history(DAY))
    await h.advance(2 * DAY + 2 * HOUR)
    assert (await run.timeline(), await archived(h.app)) == ([], 1)
    assert (await run.status()).state["messages"] == [LONG] * 2


async def test_the_harness_leaves_the_apps_own_archive_alone(folder):
    async with harness(Queuety(archive=folder.as_uri(), archive_after=60)) as h:
        await talk(h.app, declare_chat(h.app))
        await h.advance(61)
        assert await archived(h.app) == 1
    assert not folder.exists()


async def test_a_chart_keeps_its_regions_timers_and_history(h):
    order = (
        h.app.machine("order")
        .index_by("tenant")
        .state("active", parallel=True)
        .on("hold", "on_hold")
        .state("payment", parent="active")
        .state("unpaid", parent="payment")
        .after(DAY, "overdue")
        .state("overdue", parent="payment")
        .state("shipping", parent="active")
        .state("waiting", parent="shipping")
        .on("pack", "packed")
        .state("packed", parent="shipping")
        .after(2 * DAY, "waiting")
        .state("resume", parent="active", history="deep")
        .state("on_hold")
        .on("release", "resume")
    )
    run = h.app.get_run(await order.dispatch({"tenant": "acme", "note": LONG}))
    for step, active in [
        (lambda: run.send("pack"), ["unpaid", "packed"]),
        (lambda: h.advance(DAY), ["overdue", "packed"]),
        (lambda: run.send("hold"), ["on_hold"]),
        (lambda: run.send("release"), ["overdue", "packed"]),
        (lambda: h.advance(2 * DAY), ["overdue", "waiting"]),
    ]:
        await step()
        before = await everything_about(h.app, run)
        await h.advance(HOUR + 1)
        assert (await everything_about(h.app, run), await archived(h.app)) == (before, 1)
        assert (await run.status()).active_states == active
        assert len(await h.app.list_runs(state=active[-1], where={"tenant": "acme"})) == 1
    await run.cancel()
    await h.advance(HOUR + 1)
    assert (await h.app.purge_machines(0), await h.app.list_runs(state="waiting")) == (1, [])


async def test_reads_in_one_batch_each_see_their_own_run(h, chat):
    made = [await talk(h.app, chat, f"{number} {LONG}", turns=1) for number in range(6)]
    await h.advance(HOUR + 1)

    async def keep_reading(number):
        for _ in range(number):
            await h.app.list_runs()
        return {(await made[number].status()).state["messages"][0][0] for _ in range(10)}

    assert await asyncio.gather(*map(keep_reading, range(6))) == [{str(n)} for n in range(6)]
