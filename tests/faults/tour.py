"""A workload that makes Redis run every operation of the script."""

import asyncio
import contextlib

from queuety_async import JobFailed, Permanent, RetryAfter
from queuety_async.model import limits
from queuety_async.store.keys import FIXED
from queuety_async.store.operations import archiving, namespaces, tasks, upkeep
from queuety_async.store.shard import TEXT


async def tour(h):
    for part in (_jobs, _budgets, _machines, _workflows, _crashes, _archive, _transfer, _upkeep):
        await part(h)


async def _jobs(h):
    app = h.app

    @app.job(max_attempts=2)
    async def varied(ctx, fail: bool = False) -> int:
        await ctx.progress(0.5)
        if fail:
            raise ValueError("on purpose")
        ctx.enqueue(plain)
        return await ctx.once("answer", int)

    @app.job(queue="plain")
    async def plain() -> None:
        pass

    @app.job
    async def cancels_itself(ctx) -> None:
        await app.cancel_job(ctx.run_id)
        await asyncio.Future()

    await plain.enqueue_many([{}] * 40)
    await app.pause_queue("plain")
    await app.missing_handlers()
    await asyncio.gather(app.list_jobs(), app.list_queues())
    await app.resume_queue("plain")
    await plain.with_options(unique=True).enqueue()
    await plain.with_options(debounce=1, unique="later").enqueue()
    await app.list_jobs(status="delayed")
    bound = plain.with_options(ordered_by="one", expires=5)
    ordered = [await bound.with_options(idempotency_key=key).enqueue() for key in "abc"]
    await app.list_jobs(status="behind")
    await ordered[1].cancel()
    await cancels_itself.with_options(ordered_by="one").enqueue()
    await (await plain.with_options(delay=100).enqueue()).cancel()
    await (await varied.enqueue()).result(timeout=20)
    failing = await varied.enqueue(fail=True)
    await h.advance(10)
    with contextlib.suppress(JobFailed):
        await failing.result(timeout=0)
    await app.retry_dead_letters(handler="varied")
    await h.advance(10)
    await app.purge_dead_letters()
    app.schedule(plain, every=1_000_000)
    await asyncio.gather(app.handler_stats(), app.list_workers(), app.server_info())


async def _budgets(h):
    app, throttled = h.app, []

    @app.job(concurrency_group="tenant:{tenant}", cost_units=1)
    async def metered(ctx, tenant: str) -> None:
        if not throttled:
            throttled.append(tenant)
            raise RetryAfter(5, group="tenant:a")
        ctx.settle(2)

    await app.set_budget(group="tenant:*", concurrency=1, rate=2)
    handles = await metered.enqueue_many([{"tenant": "a"}] * 6)
    await h.drain()
    await asyncio.gather(*(handle.info() for handle in handles), app.list_budgets())
    await app.list_jobs(status="parked")
    await asyncio.gather(*map(upkeep.wake_parked, app._runtime.store.shards))
    await handles[-1].cancel()
    await app.set_budget(group="tenant:*", concurrency=2)
    await h.advance(30)


async def _machines(h):
    app = h.app

    @app.job(queue="reminders")
    async def remind(machine_id: str) -> None:
        pass

    def approved(event_payload):
        return event_payload.get("ok")

    async def work(ctx, state):
        await ctx.chunk("text")
        await ctx.put_artifact("draft", {"n": 1})
        await ctx.once("answer", int)
        if state.get("fail"):
            raise Permanent("on purpose")
        ctx.start(child, {}, on_done="child_done")
        ctx.start(child, {"stay": True})
        for _ in range(2):
            ctx.start(child, {"stay": True}, on_failed="child_done", key="shared")
        ctx.send(state["other"], "unknown")
        return "worked"

    async def decide(state):
        return None if state.get("stay") else "end"

    child = app.machine("child").on_queue("children").keep_for(60).state("on").action(decide)
    child = child.on("end", "ended").state("ended", "completed")
    parent = (
        app.machine("parent")
        .on_end(remind)
        .defer("approve")
        .state("idle")
        .on("go", "working")
        .after(5, None, enqueue=remind)
        .state("working")
        .action(work)
        .on("worked", "waiting")
        .state("waiting")
        .on("child_done", "review")
        .state("review")
        .on("approve", "held", approved)
        .state("held")
        .after(1000, "done")
        .state("done", "completed")
    )
    other = await parent.dispatch()
    sent = await parent.send("key", "go", start_with={"other": other}, event_id="first")
    run = sent.machine_id
    await app.pause_machine(run)
    await app.machine_event(run, "approve", {"ok": True})
    await h.drain()
    await app.resume_machine(run)
    await app.machine_wait(run, "held", timeout=20)
    await h.advance(10)
    await asyncio.gather(app.machine_trace(run), app.machine_state_at(run, 2), parent.find("key"))
    await asyncio.gather(app.list_machines(), app.machine_artifacts(run, True))
    await asyncio.gather(app.get_run(run).status(keys=["other"]), app.get_run(run).children())
    await asyncio.gather(app.list_runs(parent=run), app.list_runs(key_prefix="k"))
    await app.discard_undelivered((await app.undelivered_events())[0].id)
    await app.migrate_machine(other, parent.version("2"))
    fork = app.get_run(await app.fork_machine(run))
    bundle = await fork.export()
    await fork.delete()
    await app.import_run(bundle)
    await app.cancel_machine(run)
    assert [item async for item in app.machine_watch(run)]
    failing = await parent.dispatch({"fail": True})
    await app.machine_call(failing, "go", timeout=20)
    await app.retry_machine(failing)
    await h.drain()
    await app.delete_machine(failing)
    await app.get_run(run).delete(cascade=True)
    await app.purge_machines(0)
    chat = await app.machine("chat").state("on").on("say", None, append_to="lines").dispatch()
    await asyncio.gather(*(app.machine_event(chat, "say", {"": "x" * 2100}) for _ in range(520)))
    await app.machine_status(chat)


async def _workflows(h):
    app = h.app

    async def plan(ctx):
        return {"items": [1, 2, 3]}

    async def each(ctx, item):
        return {"item": await ctx.once("item", int, item), "enough for pages": "x" * 120_000}

    async def undo():
        pass

    inner = app.workflow("inner").on_queue("inner").delay(1)
    outer = (
        app.workflow("outer")
        .then(plan, "plan")
        .compensate_with(undo)
        .for_each("items", each)
        .run_workflow("inner", inner)
        .start_agents("items", inner)
        .wait_for_agents()
        .wait_for_signals(["first", "second"])
        .wait_for_approval()
    )
    run = await outer.dispatch()
    await asyncio.gather(app.signal(run, "first"), app.signal(run, "second"))
    await h.advance(10)
    await app.put_artifact(run, "note", "text")
    await asyncio.gather(app.workflow_status(run), app.workflow_trace(run), app.fork_workflow(run))
    await app.rewind_workflow(run, "plan")
    await h.advance(10)
    await app.cancel_workflow(run)
    assert (await app.workflow_wait(run, timeout=20)).status == "cancelled"


async def _crashes(h):
    """A job that is claimed by one lease after another, each of which runs out."""

    @h.app.job(queue="suspects")
    async def suspect() -> None:
        pass

    job = await suspect.enqueue()
    shard = h.app._runtime.store.shard_of(job.id)
    for number in range(limits.CRASHES_UNTIL_SUSPECT):
        token = f"dead-{number}"
        tasks.heartbeat(shard, token, 1, True, "{}")
        await tasks.claim(shard, token, 1, ["suspects"], [0] * 4)
        while await shard.read(TEXT, "ZSCORE", "workers", token):
            await asyncio.sleep(0.01)
    await job.result(timeout=20)


async def _archive(h):
    """The harness must have an archive."""
    diary = h.app.machine("diary").state("on").on("note", None, append_to="lines").after(9000, "on")
    run = h.app.get_run(await diary.dispatch({"title": "x" * 5000}))

    @h.app.job
    async def write_down(ctx) -> None:
        ctx.send(run.id, "note", {})

    for touch in (run.status, write_down.enqueue, lambda: run.send("note"), run.cancel):
        await h.advance(4000)
        await touch()
    await archiving.weigh(h.app._runtime.shard_of_run(run.id), run.id)
    await h.advance(90_000)
    await run.delete(cascade=True)


async def _transfer(h):
    """The steps of `queuety export` and `import`, which a worker would not let go further."""
    shard = h.app._runtime.store.shards[0]
    for name in FIXED:
        await namespaces.read(shard, name, "0")
    assert await namespaces.begin_import(shard, "an export", dry_run=True) == "in use"
    await namespaces.write(shard, 1, [])


async def _upkeep(h):
    await h.advance(3_000_000)
    await asyncio.gather(*map(upkeep.sweep, h.app._runtime.store.shards))
