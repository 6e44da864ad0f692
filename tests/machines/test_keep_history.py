import pytest

from queuety_async import NotFound, Permanent, WrongStatus, append
from tests.machines.support import data, events
from tests.web.hosts import served

DAY = 86_400


async def answer(ctx, event_payload):
    for part in ("a", "b", "c"):
        await ctx.chunk(f"{event_payload['n']}{part}")
    return {"said": append(event_payload["n"]), "_event": "done"}


@pytest.fixture
def chat(h):
    builder = h.app.machine("chat").keep_history(DAY).state("idle").on("say", "busy")
    builder = builder.on("end", "ended").state("busy").action(answer).on("done", "idle")
    return builder.state("ended", "completed")


async def test_old_history_goes_and_the_rest_is_unchanged(h, chat):
    run_id, whole, ages = await chat.dispatch(), [], {}
    run = h.app.get_run(run_id)
    for turn in range(60):
        await run.call("say", {"n": turn}, event_id=f"{turn}")
        whole += await run.timeline(1000, len(whole))
        await h.advance(DAY / 7)
        ages = [(h.now - each.created_at).total_seconds() / DAY for each in whole]
        kept = await events(h.app, run_id)
        dropped = len(whole) - len(kept)
        assert kept == whole[dropped:]
        assert all(age >= 1 for age in ages[:dropped]) and ages[dropped] < 2.01
    assert dropped > 300
    await run.send("end")
    chunks = [chunk async for chunk in run.watch(kinds=["chunk"])]
    assert chunks == [chunk for each in kept for chunk in each.chunks]
    assert [chunk async for chunk in run.watch(whole[20].cursor + ".4", ["chunk"])] == chunks
    assert [chunk async for chunk in run.watch(chunks[1].cursor, ["chunk"])] == chunks[2:]
    assert await run.state_at(kept[0].id) == kept[0].state_after
    for call in (run.state_at, run.fork):
        with pytest.raises(NotFound, match="keep_history has dropped"):
            await call(5)
    assert (await run.trace()).events[0] == kept[0]


async def test_a_run_at_rest_keeps_only_its_state_and_still_works(h, chat, server, namespace):
    run = h.app.get_run(await chat.dispatch())
    first = await run.call("say", {"n": 1}, event_id="one")
    await h.advance(2.1 * DAY)
    assert await run.timeline() == []
    assert server.client.keys(f"{namespace}:*:timers") == []
    assert (await run.call("say", {"n": 1}, event_id="one", timeout=20)).state == first.state
    assert await data(h.app, await run.fork()) == {"said": [1]}
    async with served("asgi", h.app) as client:
        assert (await client.get(f"machines/{run.id}")).status_code == 200
    assert (await run.call("say", {"n": 2})).state == {"said": [1, 2]}
    assert (await run.timeline(1))[0].id == int(first.cursor) + 1


async def test_a_workflow_drops_its_history_but_not_the_outcomes_of_open_branches(h):
    broken = [2]

    async def plan():
        return {"items": [1, 2, 3]}

    async def double(item):
        if item in broken:
            raise Permanent("not yet")
        return 2 * item

    flow = h.app.workflow("flow").keep_history(DAY).then(plan, "plan").delay(3 * DAY)
    flow = flow.for_each("items", double, "all", concurrency=1).wait_for_signal("go")
    run = h.app.get_run(await flow.dispatch())
    await h.advance(9 * DAY)
    assert (await run.status()).status == "failed"
    broken.clear()
    await run.retry()
    await h.advance(2.1 * DAY)
    assert (await run.timeline(), (await run.trace()).steps) == ([], [])
    with pytest.raises(WrongStatus, match="in the history that it keeps"):
        await h.app.rewind_workflow(run.id, "plan")
    async with served("asgi", h.app) as client:
        assert (await client.get(f"workflows/{run.id}")).status_code == 200
    state = (await run.call("go")).state
    assert [each["output"] for each in state["all"]["results"]] == [2, 4, 6]
    assert (await run.timeline())[-1].state_after == state
