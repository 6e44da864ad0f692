"""Where is it, why is it stuck, what holds up the queue, and what was lost?"""

import asyncio

from playwright.async_api import expect

from queuety_async import Context, Queuety
from tests.jobs.support import counted
from tests.web.browser.gestures import button, says
from tests.web.browser.scene import at


async def test_where_is_it(app, tab, serve, server, namespace):
    order = app.machine("order").index_by("tenant").state("unpaid")
    ours, also, _ = [
        await order.dispatch({"tenant": tenant}, idempotency_key=key)
        for tenant, key in (("acme", "o-1"), ("acme", "o-12"), ("zeta", "z-1"))
    ]
    child = app.workflow("ship").wait_for_signal("sent")
    parent = (
        await app.workflow("refund").run_workflow("ship", child).dispatch(idempotency_key="o-1")
    )

    async def finds(text, *ids):
        await tab.get_by_label("Find by").fill(text)
        await tab.keyboard.press("Enter")
        await says(tab, "h1", text)
        await expect(tab.locator("tbody .id")).to_have_text(ids)

    # The pages' own app has no builders.
    async with app.worker(), serve(Queuety(server.url, namespace=namespace)) as root:
        await tab.goto(root)
        await finds("o-1", parent, ours, also)
        await finds("acme", also, ours)
        await finds("tenant=acme", also, ours)
        await finds("nobody")

        await tab.goto(root + "machines")
        await tab.get_by_label("tenant").fill("acme")
        await button(tab, "Filter").click()
        await expect(tab.locator("tbody tr")).to_contain_text(["tenant acme"] * 2)
        await expect(tab.locator("tbody [data-label='In state'] time")).to_have_count(2)
        await tab.get_by_label("Key starts with").fill("o-12")
        await tab.keyboard.press("Enter")
        await expect(tab.locator("tbody .id")).to_have_text([also])

        await tab.goto(f"{root}workflows/{parent}")
        await tab.locator("#waits a.child").click()
        await says(tab, "h1", "ship")
        await tab.locator("#summary").get_by_role("link", name=parent).click()
        await tab.get_by_role("link", name="View all").click()
        await expect(tab.locator("tbody tr")).to_contain_text(["ship"])


async def test_why_is_it_stuck(app, tab, root):
    @app.action(backoff=3600)
    async def flaky():
        raise ValueError("upstream said no")

    @app.action(concurrency_group="llm")
    async def think():
        await asyncio.Event().wait()

    async def render(item):
        await asyncio.sleep(0 if item < 7 else 3600)

    def acting(action):
        return app.machine("m").defer("note").state("a").action(action).on("note", None)

    async def explains(run_id, *texts):
        await tab.goto(f"{root}find?q={run_id}")
        for text in texts:
            await says(tab, "#waits", text)

    await app.set_budget(group="llm", concurrency=1)
    waiting = app.machine("w").state("a").on("pay", "b").after(7200, "b").state("b")
    signed = app.workflow("s").wait_for_signals(["alice", "bob"], name="sign")
    async with app.worker(["default"], grace=0):
        await explains(await waiting.dispatch(), "the event pay", "in 2 h", "it goes to b")
        run = app.get_run(await signed.dispatch())
        await at(run, "sign")
        await explains(run.id, "all of alice bob")
        await run.call("alice")
        await explains(run.id, "the signal bob")
        await explains(await acting(flaky).dispatch(), "next attempt, in", "upstream said no")
        await acting(think).dispatch()
        await counted(app, "running", 1)
        parked = await acting(think).dispatch()
        await app.machine_event(parked, "note")
        await explains(parked, "'llm' is at its concurrency limit", "Mailbox")
        await explains(await acting(think).on_queue("gpu").dispatch(), "serves the queue 'gpu'")
        fan_out = app.workflow("f").for_each("pages", render, concurrency=2)
        await explains(await fan_out.dispatch({"pages": [*range(400)]}), "7 of 400")


async def test_what_holds_up_the_queue(app, tab, root):
    groups = {"concurrency_group": ["shared", "tenant:{tenant}"]}

    @app.job(**groups)
    async def export(tenant: str):
        await asyncio.Event().wait()

    @app.action(**groups)
    async def think():
        await asyncio.Event().wait()

    @app.action(backoff=3600)
    async def flaky():
        raise ValueError("no")

    await app.set_budget(group="shared", concurrency=1000)
    await app.set_budget(group="tenant:*", concurrency=2)
    await export.enqueue_many(
        [{"tenant": f"a{n // 3}"} for n in range(330)] + [{"tenant": "zeta"}] * 499
    )
    await export.with_options(delay=7200).enqueue(tenant="late")
    await app.pause_queue("mail")
    async with app.worker(["default"], concurrency=300, grace=0):
        await counted(app, "parked", 607)
        parked = await app.machine("m").state("a").action(think).dispatch({"tenant": "zeta"})
        delayed = await app.machine("n").state("a").action(flaky).dispatch()
        queued = await app.machine("o").on_queue("gpu").state("a").action(flaky).dispatch()
        await asyncio.gather(counted(app, "parked", 608), counted(app, "delayed", 2))

        await tab.goto(root)
        for text in ("serves the work in 'gpu'", "'mail' is paused", "tenant:zeta holds up 498"):
            await says(tab, "main section >> nth=0", text)
        await tab.locator("#budgets").get_by_role("link", name="498").click()
        await tab.goto(tab.url + "&limit=400")
        await tab.get_by_role("link", name="Next").click()
        await expect(tab.locator("tbody tr")).to_have_count(98)
        await says(tab, "tbody", parked)

        for row, label, count, run_id in (
            ("default", "Delayed", 2, delayed),
            ("gpu", "Queued", 1, queued),
        ):
            await tab.goto(root)
            await tab.locator(f"#queue-{row} [data-label={label}]").get_by_text(str(count)).click()
            await says(tab, "tbody", run_id)
            await expect(tab.locator("tbody tr")).to_have_count(count)

        await tab.get_by_role("link", name="Budgets").click()
        await says(tab, "tbody tr >> nth=0", "tenant:zeta")
        await tab.get_by_label("Name contains").fill("a109")
        await tab.keyboard.press("Enter")
        await expect(tab.locator("tbody .name")).to_have_text(["tenant:a109"])


async def test_an_undelivered_event_names_its_machine_state_and_near_match(app, tab, root, review):
    run_id = await review.dispatch()

    @app.job
    async def nudge(ctx: Context):
        ctx.send(run_id, "wirte")

    async with app.worker():
        await (await nudge.enqueue()).result(20)
        await tab.goto(root + "undelivered")
        await says(tab, "tbody", "Did you mean 'write'?")
    await app.machine_event(run_id, "write")
    await tab.reload()
    await says(tab, "tbody", "review in idle")
