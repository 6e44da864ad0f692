"""A process that has read a large state reads only what has changed, and never a wrong state."""

import asyncio
import random

import pytest

from queuety_async import REMOVE, Queuety, append
from queuety_async.store import state_cache
from queuety_async.testing import harness
from tests.archive.conftest import HOUR, archived
from tests.support.servers import RedisServer

HISTORY = [f"line {number} " + "é" * 200 for number in range(500)]


def bytes_sent(server):
    return server.client.info("stats")["total_net_output_bytes"]


def declare_editor(app, name="editor"):
    def edit(event_payload):
        changes = {key: append(*items) for key, items in event_payload.get("add", {}).items()}
        return (
            changes
            | event_payload.get("set", {})
            | dict.fromkeys(event_payload.get("drop", ()), REMOVE)
        )

    def extend_text(state, event_payload):
        return {"text": state.get("text", "") + event_payload["more"]}

    machine = app.machine(name).state("on").on("edit", None, update=edit)
    return machine.on("write", None, update=extend_text)


async def say(run, *lines):
    await run.send("edit", {"add": {"lines": list(lines)}})


async def state_of(run):
    return (await run.status()).state


@pytest.fixture
def own():
    """A server whose counts are this test's alone, and which can lose writes."""
    with RedisServer() as server:
        yield server


@pytest.mark.parametrize("as_chart", [False, True])
async def test_a_turn_sends_little_to_its_guard_update_action_and_caller(own, as_chart):
    app, seen = Queuety(own.url), []

    def is_open(state):
        seen.append(("guard", len(state["lines"])))
        return True

    def add_line(state):
        seen.append(("update", len(state["lines"])))
        return {"lines": append("asked")}

    async def reply(state):
        seen.append(("action", len(state["lines"])))
        return {"lines": append("replied"), "_event": "replied"}

    machine, place = app.machine("chat"), {"parent": "talking"} if as_chart else {}
    machine = machine.state("talking") if as_chart else machine
    machine = machine.state("idle", **place).on("say", "busy", is_open, update=add_line)
    machine = machine.state("busy", **place).action(reply).on("replied", "idle", is_open)
    async with app, app.worker():
        machine_id = await machine.dispatch({"lines": HISTORY})
        await app.machine_call(machine_id, "say")
        for turn in range(1, 5):
            seen.clear()
            before, had = bytes_sent(own), len(HISTORY) + 2 * turn
            status = await app.machine_call(machine_id, "say")
            assert bytes_sent(own) - before < 20_000
            assert status.state["lines"] == HISTORY + ["asked", "replied"] * (turn + 1)
            assert seen == [
                ("guard", had),
                ("update", had),
                ("action", had + 1),
                ("guard", had + 2),
            ]


@pytest.mark.parametrize("seed", range(3))
async def test_readers_that_lag_by_any_amount_see_every_change(server, namespace, seed):
    chance, apps = random.Random(seed), [Queuety(server.url, namespace=namespace) for _ in "abc"]
    editors, model = [declare_editor(app) for app in apps], {"lines": [*HISTORY]}
    keys = ["lines", "1", 'a "b"\n', "naïve", "k" * 190]
    async with apps[0], apps[1], apps[2]:
        machine_id = await editors[0].dispatch(model)
        for step in range(250):
            run, key = chance.choice(apps).get_run(machine_id), chance.choice(keys)
            items = [f"{step} " + "x" * chance.choice([0, 700, 2500, 30_000])] * chance.randrange(3)
            match chance.choices(["add", "set", "drop", "write"], [8, 2, 1, 2])[0]:
                case "add":
                    await run.send("edit", {"add": {key: items}})
                    model[key] = model.get(key, []) + items
                case "set":
                    await run.send("edit", {"set": {key: items}})
                    model[key] = items
                case "drop":
                    await run.send("edit", {"drop": [key]})
                    model.pop(key, None)
                case "write":
                    await run.send("write", {"more": "ü\\" * 300})
                    model["text"] = model.get("text", "") + "ü\\" * 300
            for app, share in zip(apps, (1, 0.2, 0.02), strict=True):
                if chance.random() < share:
                    assert await state_of(app.get_run(machine_id)) == model


async def test_many_readers_at_once_each_get_a_state_that_there_was(app):
    run = app.get_run(await declare_editor(app).dispatch({"lines": HISTORY}))

    async def say_and_read(number):
        await say(run, number)
        return (await state_of(run))["lines"]

    read = await asyncio.gather(*map(say_and_read, range(60)))
    last = (await state_of(run))["lines"]
    assert sorted(last[len(HISTORY) :]) == list(range(60))
    assert all(number in lines and lines == last[: len(lines)] for number, lines in enumerate(read))


async def test_what_redis_lost_is_not_read_although_as_much_was_written_since(own):
    reader, writer = Queuety(own.url), Queuety(own.url)
    declare_editor(reader)
    async with reader, writer:
        run = writer.get_run(await declare_editor(writer).dispatch({"lines": HISTORY}))
        await say(run, "kept")
        own.client.save()
        await say(run, "lost " * 1000)
        assert len((await state_of(reader.get_run(run.id)))["lines"]) == len(HISTORY) + 2
        own.kill()
        own.start()
        await say(run, "anew " * 1000)
        await run.send("edit", {"set": {"other": 1}})
        state = await state_of(reader.get_run(run.id))
        assert state == {"lines": [*HISTORY, "kept", "anew " * 1000], "other": 1}


async def test_an_import_takes_the_place_of_what_was_read(app):
    run = app.get_run(await declare_editor(app).dispatch({"lines": HISTORY}))
    await say(run, "exported")
    bundle = await run.export()
    await say(run, "deleted")
    await state_of(run)
    await run.cancel()
    await run.delete()
    await app.import_run(bundle)
    await run.send("edit", {"set": {"other": 1}})
    assert await state_of(run) == {"lines": [*HISTORY, "exported"], "other": 1}


async def test_a_migration_is_seen(app):
    editor = declare_editor(app)
    run = app.get_run(await editor.dispatch({"lines": HISTORY, "old": 1}))
    await say(run, "last")
    await state_of(run)
    await app.migrate_machine(
        run.id, editor.on("end", None), transform=lambda state: {"lines": state["lines"][::-1]}
    )
    assert await state_of(run) == {"lines": ["last", *HISTORY[::-1]]}


async def test_a_rewound_step_gets_the_state_of_then(h):
    seen = []

    async def first():
        return {"lines": append("first")}

    async def second(state):
        seen.append(state["lines"][len(HISTORY) :])
        return {"lines": append("second")}

    run_id = await h.app.workflow("w").then(first).then(second).dispatch({"lines": HISTORY})
    await h.drain()
    await h.app.workflow_status(run_id)
    await h.app.rewind_workflow(run_id, 0)
    await h.drain()
    assert seen == [["first"], ["first"]]


async def test_changes_from_before_and_after_the_archive_are_seen(server, namespace, tmp_path):
    options = {"url": server.url, "namespace": namespace, "archive": tmp_path.as_uri()}
    async with harness(Queuety(), **options) as h:
        run = h.app.get_run(await declare_editor(h.app).dispatch({"lines": HISTORY}))
        await state_of(run)
        await say(run, "before")
        await h.advance(HOUR + 1)
        assert await archived(h.app) == 1
        assert (await state_of(run))["lines"] == [*HISTORY, "before"]
        await say(run, "after")
        assert (await state_of(run))["lines"] == [*HISTORY, "before", "after"]


async def test_the_cache_keeps_to_its_bytes_and_drops_the_least_recent(app, monkeypatch):
    monkeypatch.setattr(state_cache, "MOST_BYTES", 350_000)
    editor, cache = declare_editor(app), app._runtime.store.shards[0].states
    ids = [await editor.dispatch({"text": letter * 100_000}) for letter in "abcd"]
    huge = await editor.dispatch({"text": "x" * 400_000})
    for each in (*ids[:3], ids[0], ids[3], huge):
        await app.machine_status(each)
    assert [bool(cache.get(each).fields) for each in (*ids, huge)] == [1, 0, 1, 1, 0]
    assert 300_000 < cache.size <= 350_000
    await app.machine_event(huge, "write", {"more": "y"})
    assert (await app.machine_status(huge)).state == {"text": "x" * 400_000 + "y"}
