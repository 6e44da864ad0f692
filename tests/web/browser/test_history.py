"""A run's page shows what happened to it."""

import asyncio

from playwright.async_api import expect

from tests.web.browser.gestures import says
from tests.web.browser.scene import saga


async def test_each_attempts_whole_text_survives_an_event_and_a_reload(app, tab, root):
    may_go_on = asyncio.Event()

    @app.action(backoff=0)
    async def speak(ctx):
        await ctx.chunk(f"Try {ctx.attempt}: once upon ")
        if ctx.attempt == 1:
            raise ValueError("lost the thread")
        await may_go_on.wait()
        await ctx.chunk("a time")
        await ctx.emit("tool", {"name": "search"})
        await asyncio.Event().wait()

    run_id = (
        await app.machine("m").state("a").action(speak).defer("note").on("note", None).dispatch()
    )
    async with app.worker(grace=0):
        await tab.goto(f"{root}machines/{run_id}")
        await says(tab, "#event", "Try 2")
        await app.machine_event(run_id, "note")
        may_go_on.set()
        for _ in range(2):
            await says(tab, "#event h2", "Event received")
            await expect(tab.locator(".stream")).to_contain_text(
                ["attempt 1, cut short Try 1: once upon", "attempt 2 Try 2: once upon a time"]
            )
            await says(tab, "#event", '"name": "search"')
            await tab.reload()


async def test_each_branch_has_a_box_of_its_own(app, tab, root):
    turns = asyncio.Barrier(2)

    async def recite(item, ctx):
        for word in item:
            await turns.wait()
            await ctx.chunk(word)
        await asyncio.Event().wait()

    run_id = await app.workflow("w").for_each("lines", recite).dispatch({"lines": ["abc", "xyz"]})
    async with app.worker(grace=0):
        await tab.goto(f"{root}workflows/{run_id}")
        await expect(tab.locator(".stream pre")).to_have_text(["abc", "xyz"])
        await expect(tab.locator(".stream h3")).to_contain_text(["branch 0", "branch 1"])


async def test_a_saga_shows_which_step_failed_and_which_is_compensated(app, tab, root):
    may_release = asyncio.Event()
    run_id = await saga(app, may_release).dispatch()
    async with app.worker():
        await tab.goto(f"{root}workflows/{run_id}")
        await says(tab, "h1", "Compensating")
        await says(tab, "#waits", "the card was declined")
        await says(tab, "#node-book .mark", "compensating")
        await expect(tab.locator(".node.bad .title")).to_have_text(["charge"])
        await tab.goto(root + "workflows")
        await says(tab, "tbody", "Compensating")
        await tab.go_back()
        may_release.set()
        await says(tab, "h1", "Failed")
    await says(tab, "#node-book .mark", "compensated")
    await expect(tab.locator(".node.bad .title")).to_have_text(["charge"])


async def test_a_change_deep_in_a_text_and_a_migrations_removal_are_shown(app, tab, root):
    def editor(version):
        builder = app.machine("doc").version(version).state("open")
        return builder.on("edit", None, overwrite=["text", "notes"])

    text = "All work and no play. " * 200
    run_id = await editor("1").dispatch({"text": text + "Draft.", "legacy": 1})
    await app.machine_event(run_id, "edit", {"text": text + "Final.", "notes": text + "The end"})
    await tab.goto(f"{root}machines/{run_id}?at=4")
    await expect(tab.locator(".changes mark")).to_have_text(["Draft", "Final"])
    await expect(tab.locator(".changes")).not_to_contain_text("The end")
    await tab.locator(".changes").get_by_role("button", name="more characters").click()
    await says(tab, ".changes", "The end")

    def without_legacy(state):
        return {key: value for key, value in state.items() if key != "legacy"}

    await app.migrate_machine(run_id, editor("2"), transform=without_legacy)
    await tab.locator("#timeline a", has_text="Migrated").click()
    await expect(tab.locator(".changes > div")).to_have_count(1)
    await says(tab, ".changes .removed", "legacy: 1")
