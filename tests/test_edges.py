"""Features in combination, and values and exceptions that are odd but legal."""

import asyncio
import dataclasses
from collections.abc import Awaitable
from datetime import timedelta

import pydantic
import pytest

from queuety_async import EventRejected, Permanent, Queuety, RetryAfter, when
from queuety_async.store.operations import upkeep
from tests.machines.support import data, noop, path, place, undelivered


class Text(str):
    """As markup and model libraries return."""


class Panic(BaseException):
    """As a panic in a Rust extension is."""


def agrees():
    return True


def acting(app, action):
    working = app.machine("m").max_attempts(1).state("working").action(action)
    return working.on("finished", "done").state("done", "completed")


async def test_an_exception_outside_the_usual_hierarchy_fails_the_attempt(h):
    async def panics():
        raise Panic("index out of bounds")

    machine_id = await acting(h.app, panics).dispatch()
    await h.drain()
    status = await h.app.machine_status(machine_id)
    assert (status.status, status.error_message) == ("failed", "index out of bounds")


@pytest.mark.parametrize("error", [Panic, asyncio.CancelledError])
async def test_a_guard_that_raises_such_an_exception_refuses_the_event(h, stranger, error):
    async def breaks():
        raise error

    machine = h.app.machine("m").state("a").on("go", "b", breaks).state("b", "completed")
    await stranger.machine_event(await machine.dispatch(), "go")
    await h.drain()
    assert await undelivered(h.app) == [("go", {}, "guard_failed")]


async def test_a_result_that_raises_as_it_is_encoded_fails_the_machine(h):
    @dataclasses.dataclass
    class Report:
        total: int = dataclasses.field(init=False)

    async def reports():
        return {"report": Report()}

    machine_id = await acting(h.app, reports).dispatch()
    await h.drain(timeout=10)
    status = await h.app.machine_status(machine_id)
    assert status.status == "failed"
    assert "total" in status.error_message


async def test_a_subclass_of_str_is_text_to_ctx(h):
    child = h.app.machine("child").state("a").on("go", "b").state("b", "completed")

    async def delegates(ctx):
        await ctx.chunk(Text("hello"))
        await ctx.put_artifact(Text("note"), 1)
        ctx.send(Text(ctx.start(child, on_done=Text("finished"))), Text("go"))

    machine_id = await acting(h.app, delegates).dispatch()
    await h.drain(timeout=10)
    assert await place(h.app, Text(machine_id)) == ("done", "completed")
    chunks = h.app.machine_watch(machine_id, kinds=["chunk"])
    assert [chunk.text async for chunk in chunks] == ["hello"]


async def test_once_takes_a_function_that_says_it_returns_an_awaitable(h):
    def ask() -> Awaitable[timedelta]:
        return asyncio.sleep(0, timedelta(seconds=7))

    async def asks(ctx):
        return {"seconds": (await ctx.once("ask", ask)).seconds}

    machine_id = await acting(h.app, asks).dispatch()
    await h.drain()
    assert await data(h.app, machine_id) == {"seconds": 7}


def timed(app):
    return app.machine("m").state("a").after("wait", "b").state("b", "completed")


async def test_a_timedelta_that_has_already_passed_fires_at_once(h):
    machine_id = await timed(h.app).dispatch({"wait": timedelta(seconds=-5)})
    await h.advance(1)
    assert await place(h.app, machine_id) == ("b", "completed")


@pytest.mark.parametrize("wait", [timedelta(minutes=90), timedelta(days=400, seconds=3661.5)])
async def test_a_timer_reads_the_timedelta_of_a_pydantic_model(h, wait):
    class Order(pydantic.BaseModel):
        wait: timedelta

    machine_id = await timed(h.app).dispatch(Order(wait=wait))
    await h.advance(wait - timedelta(seconds=50))
    assert await place(h.app, machine_id) == ("a", "waiting_event")
    await h.advance(50)
    assert await place(h.app, machine_id) == ("b", "completed")


async def test_migrating_away_from_a_guard_that_no_worker_has_frees_the_mailbox(h, stranger):
    def retired():
        return True

    def guarded(app, guard):
        return app.machine("m").state("a").on("go", "b", guard).state("b", "completed")

    machine_id = await guarded(stranger, retired).dispatch()
    await h.app.machine_event(machine_id, "go")
    await h.drain()
    await h.app.migrate_machine(machine_id, guarded(h.app, agrees))
    await h.drain()
    assert await place(h.app, machine_id) == ("b", "completed")


@pytest.mark.parametrize("stopped_by", ["failure", "pause"])
async def test_an_action_that_migration_removed_leaves_nothing_to_the_next(h, stopped_by):
    @h.app.action(max_attempts=1 if stopped_by == "failure" else 2)
    async def first(ctx):
        await ctx.once("call", lambda: "first")
        raise ConnectionError

    async def second(ctx):
        return {"got": await ctx.once("call", lambda: "second"), "attempt": ctx.attempt}

    machine_id = await h.app.machine("m").state("a").action(first).dispatch()
    await h.drain()
    if stopped_by == "pause":
        await h.app.pause_machine(machine_id)
        await h.advance(60)
    mended = h.app.machine("m").state("a").on("go", "b").state("b").action(second)
    await h.app.migrate_machine(machine_id, mended)
    await (h.app.resume_machine if stopped_by == "pause" else h.app.retry_machine)(machine_id)
    await h.app.machine_event(machine_id, "go")
    await h.drain()
    assert await data(h.app, machine_id) == {"got": "second", "attempt": 1}


async def test_a_sender_can_still_replace_its_value_after_a_transform_changed_it(app):
    chat = app.machine("m").state("a").on("say", "a", merge=True)
    machine_id = await chat.dispatch({"tenant": "acme"})
    await app.machine_event(machine_id, "say", {"text": "hi"})
    await app.migrate_machine(
        machine_id, chat.version("2"), transform=lambda old: {k: v.upper() for k, v in old.items()}
    )
    await app.machine_event(machine_id, "say", {"text": "again"})
    assert await data(app, machine_id) == {"tenant": "ACME", "text": "again"}
    with pytest.raises(EventRejected, match="tenant"):
        await app.machine_event(machine_id, "say", {"tenant": "other"})


async def test_an_interrupt_discards_the_queued_ending_of_the_round_before(h):
    search = h.app.machine("search").state("a").after(10, "b").state("b", "completed")

    async def delegate(state, ctx):
        ctx.start(search, {"topic": state["topic"]}, on_done="answered")

    research = (
        h.app.machine("research")
        .state("asking").action(delegate)
            .on("answered", "done")
            .on("changed", "asking", overwrite="topic", interrupt=True)
        .state("done", "completed")
    )  # fmt: skip
    machine_id = await research.dispatch({"topic": "old"})
    await h.drain()
    await h.app.pause_machine(machine_id)
    await h.app.machine_event(machine_id, "changed", {"topic": "new"})
    await h.advance(20)
    await h.app.resume_machine(machine_id)
    await h.advance(20)
    assert (await data(h.app, machine_id))["child_state"] == {"topic": "new"}


async def test_an_event_that_is_no_interrupt_after_all_waits_behind_a_verdict(h, stranger):
    machine = (
        h.app.machine("m")
        .state("a")
            .on("check", None, agrees)
            .on("say", "stopped", when.payload("stop") == True, interrupt=True)  # noqa: E712
            .on("say", None)
        .state("stopped", "cancelled")
    )  # fmt: skip
    machine_id = await machine.dispatch()
    await stranger.machine_event(machine_id, "check")
    await stranger.machine_event(machine_id, "say")
    await h.drain()
    assert await path(h.app, machine_id) == ["check", "say"]


async def test_the_shared_on_error_does_not_catch_the_failure_of_its_own_target(h):
    async def breaks():
        raise Permanent("no")

    machine = h.app.machine("m").on_error("tidying")
    machine_id = await machine.state("a").action(breaks).state("tidying").action(breaks).dispatch()
    await h.drain(timeout=10)
    assert await place(h.app, machine_id) == ("tidying", "failed")


async def test_retry_after_spends_no_attempt_when_it_comes_out_of_a_task_group(h):
    limited = [True, True]

    async def ask():
        if limited and limited.pop():
            raise RetryAfter(5)

    async def asks_twice():
        async with asyncio.TaskGroup() as group:
            group.create_task(ask())
            group.create_task(ask())
        return "finished"

    machine_id = await acting(h.app, asks_twice).dispatch()
    await h.advance(20)
    assert await place(h.app, machine_id) == ("done", "completed")


async def test_a_machine_and_a_workflow_of_one_name_have_their_own_keys(app):
    builders = app.machine("order").state("a"), app.workflow("order").then(noop)
    ids = [await builder.dispatch(idempotency_key="42") for builder in builders]
    assert ids[0] != ids[1]
    assert [await builder.find("42") for builder in builders] == ids


async def test_the_children_that_remain_are_cancelled_whichever_ended_before(h):
    child = h.app.machine("child").state("a").on("end", "b").state("b", "completed")

    async def delegates(ctx):
        return {"ids": [ctx.start(child) for _ in range(6)]}

    machine_id = await acting(h.app, delegates).dispatch()
    await h.drain()
    ids, ended = (await data(h.app, machine_id))["ids"], (5, 0, 4, 2)
    for number in ended:
        await h.app.machine_event(ids[number], "end")
        await h.drain()
    await h.app.cancel_machine(machine_id)
    await h.drain()
    statuses = [(await place(h.app, each))[1] for each in ids]
    assert statuses == ["completed" if n in ended else "cancelled" for n in range(6)]


async def test_no_stored_value_grows_with_artifacts_children_or_saved_calls(h, server, namespace):
    child = h.app.machine("child").state("a")

    async def hoards(ctx):
        for number in range(100):
            await ctx.put_artifact(f"turn {number}", number)
            await ctx.once(f"call {number}", asyncio.sleep, 0)
            ctx.start(child)
        longest.append(longest_value(ctx.run_id))

    def longest_value(machine_id):
        keys = server.client.keys(f"{namespace}:*{machine_id}")
        hashes = [key for key in keys if server.client.type(key) in ("hash", b"hash")]
        fields = [(key, field) for key in hashes for field in server.client.hkeys(key)]
        return max(server.client.hstrlen(*each) for each in fields)

    longest = []
    machine_id = await acting(h.app, hoards).dispatch()
    await h.drain()
    assert len(await h.app.machine_artifacts(machine_id)) == 100
    assert max(*longest, longest_value(machine_id)) < 300


async def test_a_machine_whose_handler_is_gone_can_be_paused_and_migrated(h, server, namespace):
    async def old_step():
        return "done"

    async def new_step(event_payload):
        return {"seen": event_payload["n"], "_event": "done"}

    def define(app, step):
        machine = app.machine("order").state("new").on("go", "working")
        return machine.state("working").action(step).on("done", "end").state("end", "completed")

    async with Queuety(server.url, namespace=namespace) as old_code:
        machine_id = await define(old_code, old_step).dispatch()
        await old_code.machine_event(machine_id, "go", {"n": 7})
    await h.drain()
    await h.app.pause_machine(machine_id)
    await h.advance(1)
    await h.app.migrate_machine(machine_id, define(h.app, new_step))
    await h.app.resume_machine(machine_id)
    assert (await h.app.machine_wait(machine_id, timeout=20)).state["seen"] == 7


async def test_a_call_reads_the_end_of_a_machine_that_is_not_kept(h):
    brief = h.app.machine("brief").keep_for(0).state("a").on("end", "b").state("b", "completed")
    machine_id = await brief.dispatch({"notes": "x" * 20_000})
    assert (await h.app.machine_call(machine_id, "end", timeout=20)).status == "completed"
    await h.advance(1)
    assert await h.app.machine_status(machine_id) is None


async def test_cancelled_work_does_not_wait_for_ever_for_a_missing_handler(h, server, namespace):
    async def gone():
        return None

    async with Queuety(server.url, namespace=namespace) as old_code:
        job = old_code.job(gone)
        cancelled, kept = await job.enqueue(), await job.enqueue()
        machine_id = await old_code.machine("old").state("working").action(gone).dispatch()
    await h.drain()
    await h.app.cancel_job(cancelled.id)
    await h.app.delete_machine(machine_id)
    for shard in h.app._runtime.store.shards:
        await upkeep.sweep(shard)
    assert (await h.app.queue_stats()).unhandled == {"job:gone": 1}
    assert (await h.app.job_status(kept.id)).status == "pending"
