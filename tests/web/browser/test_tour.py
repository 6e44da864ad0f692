"""A tour of the pages, on which users' text must stay text."""

import asyncio

from playwright.async_api import expect

from queuety_async import Context, Permanent
from tests.support.waiting import eventually
from tests.web.browser.gestures import confirm
from tests.web.hosts import served


def marked(field):
    """Markup that would make an element if it left a text node or an attribute."""
    return f"\"'><u>{field}</u>"


async def shows(tab, *fields):
    for field in fields:
        await expect(tab.locator("main")).to_contain_text(marked(field).removeprefix('"'))
    assert await tab.locator("u").count() == 0


async def test_a_run_is_opened_stepped_through_and_sent_an_event(app, tab, root):
    @app.action(name=marked("handler"))
    async def work(ctx):
        ctx.log.info(marked("log"), **{marked("log key"): marked("log value")})
        await ctx.chunk(marked("chunk"))
        await ctx.put_artifact(marked("artifact"), marked("content"), marked("kind"))
        return {marked("key"): marked("output"), "_event": "done"}

    builder = app.machine(marked("name")).version(marked("version")).on_queue(marked("queue"))
    builder = builder.state(marked("first")).action(work, {"static": marked("static")})
    builder = builder.on("done", marked("second")).state(marked("second"))
    builder = builder.on(marked("event"), "end", merge=True).state("end", "completed")
    run_id = await app.register(builder).dispatch(
        {"given": marked("state")}, idempotency_key=marked("id")
    )
    async with app.worker():
        await app.machine_wait(run_id, marked("second"), timeout=20)

    await tab.goto(root + "machines")
    await shows(tab, "name", "second", "id", "version")
    await tab.locator("tbody a.name").click()
    current, panel = tab.locator(".node.current .title"), tab.locator("#event")
    await expect(current).to_have_text(marked("second"))
    await expect(tab.locator(".arrow.taken text")).to_have_text(["done"])
    await shows(tab, "name", "version", "id", "first", "handler", "event", "state", "output")

    await tab.get_by_label("First event").click()
    await expect(panel).to_contain_text("Machine started")
    await expect(current).to_have_text(marked("first"))
    await expect(tab.locator(".arrow.taken")).to_have_count(0)
    await expect(panel).not_to_contain_text("<u>output")
    await tab.get_by_label("Next event").click()
    await expect(panel).to_contain_text("Action enqueued")
    await tab.keyboard.press("ArrowRight")
    await tab.keyboard.press("ArrowRight")
    await expect(panel).to_contain_text("Action completed")
    await expect(tab.locator(".changes .added")).to_contain_text(marked("key"))
    await shows(tab, "queue", "log", "log key", "log value", "chunk", "artifact", "kind", "static")

    await tab.get_by_role("button", name="Send event").click()
    await tab.get_by_role("textbox", name="Event").fill(marked("wrong"))
    await tab.get_by_role("button", name="Send", exact=True).click()
    await expect(tab.locator("#send .problem")).to_contain_text("<u>wrong</u>")
    await tab.locator("#offers button").click()
    await tab.get_by_label("Payload").fill('{"n": 12345678901234567890123, "s": "<u>sent</u>"}')
    await tab.get_by_role("button", name="Send", exact=True).click()
    await expect(tab.locator("h1 .badge")).to_have_text("Completed")
    await expect(current).to_have_text("end")
    await expect(panel).to_contain_text("<u>sent</u>")
    assert (await app.machine_status(run_id)).state["n"] == 12345678901234567890123
    await shows(tab)

    await panel.locator(".chips a").click()
    await shows(tab, "artifact", "content", "kind", "first")


async def test_the_page_follows_a_run_as_it_streams_fails_and_is_retried(app, tab, root):
    may_fail, tries = asyncio.Event(), []

    async def speak(ctx):
        tries.append(ctx.attempt)
        if len(tries) == 1:
            await ctx.chunk(marked("live"))
            await may_fail.wait()
            raise Permanent(marked("error"))

    builder = app.machine("m").state("idle").on("go", "speaking").state("speaking").action(speak)
    run_id = await builder.on("again", "idle").dispatch()
    badge = tab.locator("h1 .badge")
    async with app.worker(grace=0):
        await tab.goto(f"{root}machines/{run_id}")
        await app.machine_event(run_id, "go")
        await expect(tab.locator(".stream pre")).to_have_text(marked("live"))
        may_fail.set()
        await expect(badge).to_have_text("Failed")
        await expect(tab.locator(".failure pre")).to_contain_text("in speak")
        await shows(tab, "error")
        await tab.get_by_role("button", name="Retry").click()
        await expect(badge).to_have_text("Waiting")
    await confirm(tab, "Cancel")
    await expect(badge).to_have_text("Cancelled")
    await tab.get_by_label("First event").click()
    await confirm(tab, "Fork at #1")
    await tab.wait_for_url(lambda url: run_id not in url)
    assert (await app.machine_status(tab.url.rpartition("/")[2])).current_state == "idle"


async def test_the_other_pages_show_text_as_text_and_their_buttons_work(app, tab, root, review):
    @app.job(name=marked("job"), queue=marked("queue"))
    async def fail(ctx: Context, note: str):
        await ctx.progress(marked("progress"))
        raise Permanent(marked("error"))

    app.schedule(fail, {"note": ""}, every=3600, name=marked("schedule"))
    await app.set_budget(group=marked("group"), concurrency=2, rate=10)
    job = await fail.enqueue(note=marked("argument"))
    async with app.worker([marked("queue")]):
        await eventually(app.dead_letters)
        await tab.goto(root)
        await shows(tab, "queue", "group", "job", "schedule")
    await tab.get_by_role("button", name="Pause").click()
    await expect(tab.get_by_role("button", name="Resume")).to_be_visible()
    assert (await app.queue_stats(marked("queue"))).paused

    await tab.get_by_label("Find by").fill(job.id)
    await tab.keyboard.press("Enter")
    await shows(tab, "job", "queue", "error", "argument", "progress")
    await tab.goto(root + "dead-letters")
    await tab.get_by_label("Queue").select_option(marked("queue"))
    await tab.wait_for_url(lambda url: "queue=" in url)
    await shows(tab, "job", "queue", "error", "argument")
    await confirm(tab, "Retry all")
    await expect(tab.locator("main")).to_contain_text("No dead letters")
    await tab.goto(root + "jobs")
    await shows(tab, "job", "queue", "argument")

    run_id = await review.dispatch()
    await app.machine_event(run_id, "write")
    await app.machine_event(run_id, "approve", {"by": marked("payload")})
    await app.cancel_machine(run_id)
    await tab.goto(root + "undelivered")
    await shows(tab, "payload")
    await confirm(tab, "Discard")
    await expect(tab.locator("main")).to_contain_text("No undelivered events")
    await tab.goto(root + "find?q=<u>query</u>")
    await expect(tab.locator("main")).to_contain_text("<u>query</u>")


async def test_a_workflow_is_started_and_signalled_from_the_pages_of_aiohttp(app, tab, report):
    async with served("aiohttp", app) as client, app.worker():
        await tab.goto(f"{client.base_url}workflows")
        await tab.get_by_role("button", name="Start a workflow").click()
        await tab.get_by_role("button", name="Start", exact=True).click()
        await expect(tab.locator("h1 .badge")).to_have_text("Awaiting signal")
        await tab.get_by_role("button", name="Send signal").click()
        await tab.locator("#offers button").click()
        await tab.get_by_role("button", name="Send", exact=True).click()
        await expect(tab.locator(".node.current .title")).to_have_text("completed")
        await expect(tab.locator(".arrow.taken")).to_have_count(3)
