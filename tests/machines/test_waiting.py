import asyncio

import pytest

from queuety_async import Chunk, InvalidCursor, InvalidValue, MachineNotFound, Permanent, when
from tests.machines.support import Gate, events, noop, place, rejected
from tests.support.waiting import eventually


def turns(app, action):
    builder = app.machine("m").defer("say").state("idle").on("say", "answering").on("end", "end")
    return builder.state("answering").action(action).on("said", "idle").state("end", "completed")


def echo(event_payload):
    return {"reply": event_payload["text"].upper(), "_event": "said"}


async def collect(items):
    return [item async for item in items]


async def listening(app, call):
    """Start a wait, and return its task once it has had its first look."""
    task = asyncio.ensure_future(call)
    for _ in range(10):
        await app.machine_counts()
    return task


async def test_a_wait_that_runs_out_says_why_and_changes_nothing(app):
    machine_id = await app.machine("m").state("a").action(noop).dispatch()
    with pytest.raises(TimeoutError, match=r"running in state 'a'.*No worker is running"):
        await app.machine_wait(machine_id, timeout=0.01)
    assert await place(app, machine_id) == ("a", "running")


async def test_a_wait_for_the_present_state_returns_at_once_and_a_misspelt_one_is_refused(app):
    machine_id = await turns(app, echo).dispatch()
    assert (await app.machine_wait(machine_id, "idle", timeout=0)).current_state == "idle"
    with pytest.raises(InvalidValue, match="Did you mean 'answering'"):
        await app.machine_wait(machine_id, "answring")


async def test_a_wait_sees_a_state_that_is_left_within_the_same_commit(app, stranger):
    builder = app.machine("m").defer("y").state("a").on("x", "b").state("b").on("y", "c")
    machine_id = await builder.state("c").dispatch()
    await app.machine_event(machine_id, "y")
    waiter = await listening(stranger, stranger.machine_wait(machine_id, "b"))
    await app.machine_event(machine_id, "x")
    assert (await waiter).current_state == "c"


async def test_a_wait_for_a_state_ends_with_the_machine(app):
    machine_id = await turns(app, echo).dispatch()
    waiter = await listening(app, app.machine_wait(machine_id, "answering"))
    await app.cancel_machine(machine_id)
    assert (await waiter).status == "cancelled"


async def test_deleting_a_machine_releases_its_waiters_and_watchers(app):
    machine_id = await turns(app, echo).dispatch()
    waiter = await listening(app, app.machine_wait(machine_id))
    watcher = await listening(app, collect(app.machine_watch(machine_id)))
    caller = await listening(app, app.machine_call(machine_id, "say", {"text": ""}))
    await app.delete_machine(machine_id)
    for ending in await asyncio.gather(waiter, caller, return_exceptions=True):
        assert isinstance(ending, MachineNotFound) or ending.status == "cancelled"
    assert (await watcher)[0].event == "machine_started"


async def test_many_waiters_and_watchers_take_no_connections_of_their_own(app, server):
    machine_id = await turns(app, echo).dispatch()
    first = await listening(app, app.machine_wait(machine_id))
    before = server.client.info("clients")["connected_clients"]
    calls = [app.machine_wait(machine_id) for _ in range(200)]
    calls += [collect(app.machine_watch(machine_id)) for _ in range(200)]
    rest = await listening(app, asyncio.gather(first, *calls))
    assert server.client.info("clients")["connected_clients"] <= before
    await app.machine_event(machine_id, "end")
    results = await rest
    assert {each.status for each in results[:201]} == {"completed"}
    assert {each[-1].event for each in results[201:]} == {"machine_completed"}


async def test_each_call_gets_the_answer_to_its_own_event(live):
    machine_id = await turns(live, echo).dispatch()
    calls = (live.machine_call(machine_id, "say", {"text": text}) for text in "abcdef")
    answers = await asyncio.gather(*calls)
    assert [each.state["reply"] for each in answers] == list("ABCDEF")
    assert {(each.current_state, each.status) for each in answers} == {("idle", "waiting_event")}


async def test_a_repeated_call_gets_the_first_answer_again(live):
    machine_id = await turns(live, echo).dispatch()
    first = await live.machine_call(machine_id, "say", {"text": "a"}, event_id="1")
    await live.machine_call(machine_id, "say", {"text": "b"})
    assert await live.machine_call(machine_id, "say", {"text": "a"}, event_id="1") == first


async def test_a_call_raises_the_later_rejection_of_its_queued_event(h):
    builder = h.app.machine("m").state("a").action(noop).on("x", "a", when.payload("n") == 1)
    with rejected("guard_refused"):
        await h.app.machine_call(await builder.dispatch(), "x")


async def test_a_call_returns_the_failure_that_its_event_led_to(h):
    def broken():
        raise Permanent("no")

    status = await h.app.machine_call(await turns(h.app, broken).dispatch(), "say")
    assert (status.status, status.error_message, status.current_action) == (
        "failed",
        "no",
        "broken",
    )


async def test_a_call_that_runs_out_leaves_its_event_applied(app):
    machine_id = await turns(app, echo).dispatch()
    with pytest.raises(TimeoutError):
        await app.machine_call(machine_id, "say", {"text": "a"}, timeout=0.01)
    assert await place(app, machine_id) == ("answering", "running")


async def speak(ctx, event_payload):
    for word in event_payload["text"].split():
        await ctx.chunk(word)
    return "said"


async def test_a_watch_goes_on_from_the_cursor_of_any_item(live, stranger):
    machine_id = await turns(live, speak).dispatch()
    watcher = asyncio.create_task(collect(stranger.machine_watch(machine_id)))
    await live.machine_call(machine_id, "say", {"text": "a b c"})
    await live.machine_call(machine_id, "say", {"text": "d 状态"})
    receipt = await live.machine_event(machine_id, "end")
    items = await watcher
    assert [each.text for each in items if isinstance(each, Chunk)] == [*"abcd", "状态"]
    assert items == await collect(live.machine_watch(machine_id))
    for position, item in enumerate(items, 1):
        assert await collect(live.machine_watch(machine_id, item.cursor)) == items[position:]
    assert await collect(live.machine_watch(machine_id, receipt.cursor)) == items[-2:]


async def test_a_watch_yields_only_the_kinds_asked_for(live):
    machine_id = await turns(live, speak).dispatch()
    await live.machine_call(machine_id, "say", {"text": "a"})
    await live.machine_event(machine_id, "end")
    chunk, end = await collect(live.machine_watch(machine_id, kinds=["chunk", "machine_completed"]))
    assert (chunk.text, chunk.visit, chunk.attempt, end.state_name) == ("a", 2, 1, "end")
    with pytest.raises(InvalidValue, match="Did you mean 'chunk'"):
        live.machine_watch(machine_id, kinds=["chunks"])


@pytest.mark.parametrize("cursor", ["999", "1.5", "-1", "next", ""])
async def test_a_cursor_from_elsewhere_is_refused(app, cursor):
    machine_id = await turns(app, speak).dispatch()
    with pytest.raises(InvalidCursor):
        await anext(app.machine_watch(machine_id, cursor))


async def test_a_long_stream_is_read_whole_and_from_any_page(live):
    words = [str(n) for n in range(1500)]
    machine_id = await turns(live, speak).dispatch()
    await live.machine_call(machine_id, "say", {"text": " ".join(words)})
    await live.machine_event(machine_id, "end")
    chunks = await collect(live.machine_watch(machine_id, kinds="chunk"))
    assert [each.text for each in chunks] == words
    (completed,) = await events(live, machine_id, "action_completed")
    assert completed.chunks == chunks
    assert await live.machine_timeline(machine_id, 1, completed.id - 1) == [completed]


async def test_a_retrys_chunks_can_be_told_from_those_that_it_replaces(h):
    async def stutter(ctx):
        await ctx.chunk("Hel")
        if ctx.attempt == 1:
            raise OSError
        await ctx.chunk("lo")
        return "said"

    machine_id = await turns(h.app, stutter).dispatch()
    await h.app.machine_event(machine_id, "say")
    await h.advance(10)
    chunks = (await h.app.machine_trace(machine_id)).chunks
    expected = [("Hel", 1, True), ("Hel", 2, False), ("lo", 2, False)]
    assert [(each.text, each.attempt, each.partial) for each in chunks] == expected


async def test_an_interrupted_stream_is_kept_and_marked_and_the_next_turn_works(live):
    gate = Gate()

    async def answer(ctx, event_payload):
        await ctx.chunk(event_payload["text"])
        if ctx.visit == 2:
            await gate.hold()
        return "said"

    builder = turns(live, answer).on_any("stop", "idle", interrupt=True)
    machine_id = await builder.dispatch()
    await live.machine_event(machine_id, "say", {"text": "first"})
    await gate.reached.wait()
    await live.machine_event(machine_id, "stop")
    await live.machine_call(machine_id, "say", {"text": "second"})
    chunks = (await live.machine_trace(machine_id)).chunks
    assert [(each.text, each.partial) for each in chunks] == [("first", True), ("second", False)]


DOOMED_WORKER = """
import asyncio, os
from queuety_async import Queuety

app = Queuety(namespace=os.environ["TEST_NAMESPACE"])

@app.action
async def speak(ctx):
    await ctx.chunk("cut")
    await asyncio.Event().wait()

async def main():
    async with app, app.worker(lease=1):
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_a_stream_whose_worker_is_killed_is_kept_and_marked(app, spawn):
    machine_id = await turns(app, speak).dispatch()
    await app.machine_event(machine_id, "say", {"text": "whole"})
    worker = spawn("-c", DOOMED_WORKER)

    async def streamed():
        return (await app.machine_trace(machine_id)).chunks

    await eventually(streamed)
    worker.kill()
    async with app.worker(lease=1):
        await app.machine_call(machine_id, "say", {"text": "next"})
    expected = [("cut", 1, True), ("whole", 2, False), ("next", 1, False)]
    assert [(each.text, each.attempt, each.partial) for each in await streamed()] == expected


async def test_a_call_is_answered_without_reading_the_timeline(live, monkeypatch):
    def think():
        return {"answer": 42, "_event": "thought"}

    builder = live.machine("m").state("idle").on("ask", "thinking").on("close", "over")
    builder = (
        builder.state("thinking").action(think).on("thought", "idle").state("over", "completed")
    )
    machine_id = await builder.dispatch()
    # By the end of a first call, the app is subscribed.
    await live.machine_call(machine_id, "ask")
    monkeypatch.delattr("queuety_async.kernel.runs.waiting.at_rest_after_transition")
    status = await live.machine_call(machine_id, "ask")
    assert (status.current_state, status.state, status.visit) == ("idle", {"answer": 42}, 5)
    assert (await live.machine_call(machine_id, "close")).status == "completed"
