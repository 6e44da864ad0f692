"""A run's page, at every kind of event and in a long history."""

from queuety_async import REMOVE, Permanent, append
from tests.web.hosts import served


async def pages_of(app, kind, run_id):
    """The page at each event, by the type of the event."""
    found = {}
    async with served("asgi", app) as client:
        for event in await getattr(app, f"{kind}_timeline")(run_id):
            response = await client.get(f"{kind}s/{run_id}?at={event.id}")
            assert response.status_code == 200, event
            found[event.event] = response.text
    return found


async def test_every_event_of_an_eventful_machine_has_a_page(h):
    async def work(ctx):
        await ctx.chunk("half a thought")
        if ctx.attempt == 1:
            raise ValueError("once")
        own = {"input": [1], "artifacts": ["plain", {"key": 1, "kind": 2}], "chunks": [{"n": 1}]}
        return {"log": append(1), "old": REMOVE, "_event": "done", "_queuety_trace": own}

    def allowed(event_payload):
        return True

    first = h.app.machine("m").state("idle").on("go", "busy", allowed)
    first = first.state("busy").action(work).on("done", "resting").defer("late")
    first = first.state("resting").after(5, "asleep").state("asleep").on("go", "last")
    first = first.state("last").on("late", "idle")
    run_id = await first.dispatch({"old": 1})
    await h.app.machine_event(run_id, "go")
    await h.app.machine_event(run_id, "late")
    await h.advance(60)
    second = h.app.machine("m").version("2").state("dozing").on("go", None)
    await h.app.migrate_machine(run_id, second, {"asleep": "dozing"})
    await h.app.cancel_machine(run_id)
    pages = await pages_of(h.app, "machine", run_id)
    assert {"guard_completed", "timer_fired", "event_rejected", "machine_migrated"} <= pages.keys()
    assert "attempt 1, cut short" in pages["action_failed"]
    assert 'class="removed"' in pages["action_completed"]


async def test_every_event_of_a_workflow_that_unwinds_has_a_page(h):
    async def book(state):
        return {"seats": [1, 2]}

    async def release(state):
        return None

    async def check(item):
        return {"seat": item}

    async def charge(state):
        raise Permanent("declined")

    child = h.app.workflow("child").wait_for_signal("never", timeout=3600)
    builder = h.app.workflow("trip").compensate_on_failure().then(book).compensate_with(release)
    builder = builder.for_each("seats", check).delay(5).start_workflows("seats", child)
    run_id = await builder.wait_for_workflows("started_workflow_ids").then(charge).dispatch()
    await h.advance(60)
    children = (await h.app.workflow_status(run_id)).waiting_for
    waiting = (await pages_of(h.app, "workflow", run_id))["workflow_waiting"]
    for child_id in children:
        assert f"find?q={child_id}" in waiting
        await h.app.signal(child_id, "never")
    await h.drain()
    pages = await pages_of(h.app, "workflow", run_id)
    assert "declined" in pages["step_failed"]
    assert "release" in pages["compensation_completed"]
    assert ">jump<" not in pages["workflow_failed"]


async def test_the_page_of_a_long_history_lists_a_window_around_the_event(app):
    run_id = await app.machine("counter").state("on").on("set", None).dispatch()
    for number in range(1100):
        await app.machine_event(run_id, "set", {"n": number})
    newest = int((await app.machine_status(run_id)).cursor)
    async with served("asgi", app) as client:
        for at in (1, 49, 50, 1234, newest):
            text = (await client.get(f"machines/{run_id}?at={at}")).text
            assert f'<a href="?at={at}" data-step aria-current="true">' in text
            assert text.count('<li id="event-') <= 100
        assert "Path since" in text
        assert (await client.get(f"machines/{run_id}?at={newest + 1}")).status_code == 404
