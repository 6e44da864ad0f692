"""`update=`, `ctx.interrupted` and `ctx.emit`."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest

from queuety_async import REMOVE, Interrupted, InvalidValue, Permanent, append, when
from tests.machines.support import Gate, data, events, noop, place, rejected


def add(state, event_payload):
    return {"total": state["total"] + event_payload["n"], "seen": append(event_payload["n"])}


def keep(ctx):
    return {"kept": append(ctx.interrupted)}


async def test_updates_commit_with_the_transition_and_replay(app):
    def forget():
        return {"seen": REMOVE}

    builder = app.machine("m").state("a").on("add", None, update=add).on("end", "b", update=forget)
    run = app.get_run(await builder.state("b").dispatch({"total": 0}))
    await asyncio.gather(*(run.send("add", {"n": n}) for n in range(1, 11)))
    state = await data(app, run.id)
    assert (state["total"], sorted(state["seen"])) == (55, list(range(1, 11)))
    await run.send("end")
    last = (await events(app, run.id, "transitioned"))[-1]
    assert (last.state_before, last.state_after) == (state, {"total": 55})
    assert last.output["updates"] == {"_removed": ["seen"]}
    assert await data(app, run.id) == {"total": 55}


async def test_only_the_transition_that_is_taken_updates(app):
    def other():
        return {"other": True}

    builder = app.machine("m").state("a").on("x", "a", when.payload("n") > 5, update=add)
    machine_id = await builder.on("x", "a", update=other).dispatch({"total": 0})
    await app.machine_event(machine_id, "x", {"n": 1})
    await app.machine_event(machine_id, "x", {"n": 6})
    assert await data(app, machine_id) == {"total": 6, "seen": [6], "other": True}


@dataclass
class Amount:
    n: int = 7


@pytest.mark.parametrize(
    ("options", "merged"),
    [({"schema": Amount}, {}), ({"merge": ["n"]}, {"n": 7}), ({"merge": True}, {"n": 7, "m": 1})],
)
async def test_a_payload_merges_beside_an_update_only_if_asked(app, options, merged):
    builder = app.machine("m").state("a").on("x", None, update=add, **options)
    machine_id = await builder.dispatch({"total": 0})
    await app.machine_event(machine_id, "x", {"n": 7, "m": 1})
    expected = {"total": 7, "seen": [7], **merged}
    assert await data(app, machine_id) == expected
    assert (await events(app, machine_id))[-1].state_after == expected


@pytest.mark.parametrize(
    ("result", "reason", "match"),
    [
        (lambda: 1 / 0, "guard_failed", "ZeroDivisionError"),
        (lambda: "next", "guard_failed", "update 'broken'"),
        (lambda: {"_event": "x"}, "guard_failed", "_event"),
        (lambda: {"tenant": [1]}, "guard_failed", "indexed"),
        (lambda: {"b": 1, "text": append(1)}, "invalid_payload", "not a list"),
        (lambda: {"b": 1, "sent": append(1)}, "invalid_payload", "merged"),
    ],
)
async def test_an_update_that_fails_rejects_the_event_and_changes_nothing(
    app, result, reason, match
):
    def broken():
        return result()

    builder = app.machine("m").index_by("tenant").state("a").on("x", "a", update=broken, merge=True)
    machine_id = await builder.dispatch({"text": "t"})
    with rejected(reason, match):
        await app.machine_event(machine_id, "x", {"sent": 1})
    status = await app.machine_status(machine_id)
    assert (status.state, status.visit) == ({"text": "t"}, 1)


async def test_a_worker_updates_for_a_sender_without_the_code_and_for_an_action(live, stranger):
    def count():
        return {"_event": "add", "_event_payload": {"n": 10}, "total": 100}

    builder = live.machine("m").state("a").on("add", "b", update=add)
    builder = builder.state("b").action(count).on("add", "c", update=add).state("c", "completed")
    machine_id = await builder.dispatch({"total": 0, "large": "x" * 100_000})
    assert (await stranger.machine_event(machine_id, "add", {"n": 1})).outcome == "queued"
    state = (await live.machine_wait(machine_id, timeout=10)).state
    assert (state["total"], state["seen"]) == (110, [1, 10])


async def test_a_deploy_check_names_a_missing_update(app, stranger):
    await app.machine("m").state("a").on("add", None, update=add).dispatch()
    assert [each.handlers for each in await stranger.missing_handlers()] == [["update:add"]]


async def test_quick_interrupts_lose_nothing(app):
    builder = app.machine("m").state("a").action(noop).on("add", "a", update=add, interrupt=True)
    machine_id = await builder.dispatch({"total": 0})
    for n in (1, 2, 3):
        await app.machine_event(machine_id, "add", {"n": n})
    assert (await data(app, machine_id))["seen"] == [1, 2, 3]


@pytest.mark.parametrize("ending", ["stop", "timer", "error"])
async def test_the_update_and_the_next_action_read_what_was_cut_off(h, ending):
    app, gate, seen = h.app, Gate(), []

    async def earlier(ctx):
        await ctx.chunk("an earlier visit")
        return "go"

    @app.action(backoff=0)
    async def work(ctx):
        await ctx.once(f"tool {ctx.attempt}", dict, n=ctx.attempt)
        await ctx.chunk(f"attempt {ctx.attempt}")
        await ctx.emit("call", {"name": "x"})
        await ctx.chunk("é" * 3000)
        if ctx.attempt == 1:
            raise ConnectionError
        await gate.hold()
        raise Permanent

    def tidy(ctx):
        seen.append(ctx.interrupted)
        return "go" if len(seen) == 1 else "end"

    builder = app.machine("m").state("first").action(earlier).on("go", "a").state("a").action(work)
    builder = builder.on("stop", "b", interrupt=True, update=keep).after(60, "b").on_error("b")
    builder = builder.state("b").action(tidy).on("go", "b").on("end", "c").state("c", "completed")
    machine_id = await builder.dispatch()
    async with app.worker(grace=0):
        await gate.reached.wait()
        if ending == "stop":
            await app.machine_event(machine_id, "stop")
        elif ending == "timer":
            await h.advance(61)
        gate.opened.set()
        state = (await app.machine_wait(machine_id, timeout=10)).state
    expected = Interrupted("attempt 2" + "é" * 3000, {"tool 1": {"n": 1}, "tool 2": {"n": 2}})
    assert seen == [expected, None]
    assert state.get("kept") == ([dict(expected)] if ending == "stop" else None)


async def test_an_action_that_had_not_begun_left_nothing_and_a_waiting_state_has_none(app):
    builder = app.machine("m").state("a").action(noop).on("stop", "b", interrupt=True, update=keep)
    machine_id = await builder.state("b").on("stop", "b", interrupt=True, update=keep).dispatch()
    await app.machine_event(machine_id, "stop")
    await app.machine_event(machine_id, "stop")
    assert (await data(app, machine_id))["kept"] == [{"text": "", "results": {}}, None]


@pytest.mark.parametrize("sender", ["live", "stranger"])
async def test_a_slow_update_misses_nothing_of_a_fast_stream(live, stranger, sender):
    async def flood(ctx):
        for n in itertools.count():
            await ctx.chunk(f"{n} ")

    async def slowly(ctx):
        await asyncio.sleep(0.05)
        return {"text": ctx.interrupted.text}

    builder = live.machine("m").state("a").action(flood)
    builder = builder.on("stop", "b", interrupt=True, update=slowly).state("b", "completed")
    machine_id = await builder.dispatch({"large": "x" * 100_000})
    await anext(live.machine_watch(machine_id, kinds=["chunk"]))
    await (live if sender == "live" else stranger).machine_event(machine_id, "stop")
    read = [chunk.text async for chunk in live.machine_watch(machine_id, kinds=["chunk"])]
    assert (await data(live, machine_id))["text"] == "".join(read)


async def test_the_action_goes_on_if_the_update_raises_or_its_sender_gives_up(live):
    gate, asked = Gate(), asyncio.Event()

    async def work(ctx):
        await gate.hold()
        await ctx.chunk("still here")
        return "done"

    async def broken(ctx, event_payload):
        if event_payload:
            asked.set()
            await asyncio.Event().wait()
        await ctx.chunk("no")

    builder = live.machine("m").state("a").action(work).on("done", "b")
    builder = builder.on("stop", "a", interrupt=True, update=broken).state("b", "completed")
    machine_id = await builder.dispatch()
    await gate.reached.wait()
    with rejected("guard_failed", "not for updates"):
        await live.machine_event(machine_id, "stop")
    sending = asyncio.create_task(live.machine_event(machine_id, "stop", {"hang": True}))
    await asked.wait()
    sending.cancel()
    gate.opened.set()
    await live.machine_wait(machine_id, timeout=20)
    assert await place(live, machine_id) == ("b", "completed")


async def test_emitted_values_stream_in_order_with_text(live):
    async def work(ctx):
        await ctx.chunk("a")
        await ctx.emit("call", Amount(2**70))
        await ctx.emit("nothing", None)
        await ctx.chunk("b")
        for kind, value in (("text", 1), ("", 1), ("x", object())):
            with pytest.raises(InvalidValue):
                await ctx.emit(kind, value)
        return "done"

    builder = live.machine("m").state("a").action(work).on("done", "b").state("b", "completed")
    machine_id = await builder.dispatch()
    chunks = [chunk async for chunk in live.machine_watch(machine_id, kinds=["chunk"])]
    assert [(each.kind, each.text, each.value) for each in chunks] == [
        ("text", "a", None),
        ("call", "", {"n": 2**70}),
        ("nothing", "", None),
        ("text", "b", None),
    ]
    rest = live.machine_watch(machine_id, after=chunks[0].cursor, kinds=["chunk"])
    assert [chunk async for chunk in rest] == chunks[1:]
    assert (await events(live, machine_id, "action_completed"))[0].chunks == chunks
