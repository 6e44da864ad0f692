"""A page says when it is out of date, and catches up without disturbing its reader."""

import signal
import subprocess

import pytest
from playwright.async_api import expect

from queuety_async import Permanent, Queuety
from tests.jobs.support import counted
from tests.support.servers import RedisServer
from tests.support.waiting import eventually
from tests.web.browser.gestures import button, refresh, says

LONE_WORKER = """
import asyncio, os
from queuety_async import Queuety

async def main():
    async with Queuety(namespace=os.environ["TEST_NAMESPACE"]) as app, app.worker(lease=1):
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_a_killed_worker_goes_from_the_list(app, tab, root, spawn):
    worker = spawn("-c", LONE_WORKER, stderr=subprocess.DEVNULL)
    await eventually(app.list_workers)
    await tab.goto(root)
    await says(tab, "#workers", f"pid {worker.pid}")
    worker.kill()
    await says(tab, "#findings", "nothing serves the queues")
    await says(tab, "#workers", "No worker is running")
    assert await app.list_workers() == []


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
async def test_every_page_says_that_redis_is_away_and_recovers(tab, serve, outage):
    with RedisServer(appendonly="yes", appendfsync="always") as redis:
        # The calls themselves would not give up within the test.
        async with Queuety(redis.url, call_timeout=600) as app, serve(app) as root:
            run_id = (
                await app.machine("door").state("shut").on("open", "ajar").state("ajar").dispatch()
            )
            tabs = [tab, await tab.context.new_page(), await tab.context.new_page()]
            for each, path in zip(tabs, ("", "machines", f"machines/{run_id}"), strict=True):
                await each.goto(root + path)
                await expect(each.locator("#live")).to_have_text("Live")
            redis.kill() if outage == "stopped" else redis.process.send_signal(signal.SIGSTOP)
            await tabs[1].reload()
            for each in tabs:
                await says(each, "#trouble", "Redis is away")
                await expect(each.locator("#live")).to_have_text("Not live")
            redis.start() if outage == "stopped" else redis.process.send_signal(signal.SIGCONT)
            await app.machine_event(run_id, "open")
            await says(tabs[1], "tbody", "ajar")
            await says(tabs[2], ".node.current", "ajar")
            for each in tabs:
                await expect(each.locator("#live")).to_have_text("Live")
                await expect(each.locator("#trouble")).to_be_hidden()


async def test_selected_text_holds_the_page_and_turns_live_off(app, tab, root, review):
    run_id = await review.dispatch()
    await tab.goto(f"{root}machines/{run_id}")
    await tab.locator("#summary dd.id").select_text()
    await says(tab, "#live", "Held")
    async with tab.expect_response("**/pulse"):
        await app.machine_event(run_id, "write")
    await says(tab, "h1", "Waiting")
    await tab.evaluate("getSelection().removeAllRanges()")
    await says(tab, "h1", "Running")
    await expect(tab.locator("#live")).to_have_text("Live")


async def test_a_deleted_run_or_job_says_so(app, tab, root, review):
    @app.job
    async def charge():
        raise Permanent("declined")

    job, run_id, other = (
        await charge.enqueue(),
        await review.dispatch(),
        await tab.context.new_page(),
    )
    async with app.worker():
        await counted(app, "dead", 1)
    await tab.goto(f"{root}machines/{run_id}")
    await other.goto(f"{root}jobs/{job.id}")
    await app.delete_machine(run_id)
    await app.purge_job(job.id)
    await refresh(other)
    await says(tab, "#trouble", "This machine has been deleted")
    await says(other, "#trouble", "This job has been deleted")
    await expect(button(tab, "Cancel")).to_be_hidden()
    await expect(button(other, "Retry")).to_be_hidden()


async def test_focus_and_typing_survive_a_refresh(app, tab, root, review):
    first = await review.dispatch()
    await tab.goto(root + "machines")
    await tab.get_by_label("Key starts with").fill("half-typ")
    link = tab.locator(f"tbody a[href$='{first}']")
    await link.focus()
    await review.dispatch()
    await refresh(tab)
    await expect(tab.locator("tbody tr")).to_have_count(2)
    await expect(link).to_be_focused()
    await expect(tab.get_by_label("Key starts with")).to_have_value("half-typ")

    await tab.keyboard.press("Enter")
    await button(tab, "Pause").press("Enter")
    await expect(button(tab, "Resume")).to_be_focused()


async def test_after_back_the_filters_agree_with_the_rows(app, tab, root, review):
    await review.dispatch(idempotency_key="r-1")
    await app.machine("door").state("shut").dispatch()
    rows, name, key = (
        tab.locator("tbody tr"),
        tab.get_by_label("Name").first,
        tab.get_by_label("Key starts"),
    )
    await tab.goto(root + "machines")
    await name.select_option("door")
    await expect(rows).to_have_count(1)
    await key.fill("r-")
    await key.press("Enter")
    await says(tab, "main", "Nothing matches")
    for chosen, count in (("door", 1), ("", 2)):
        await tab.go_back()
        await expect(rows).to_have_count(count)
        await expect(name).to_have_value(chosen)
        await expect(key).to_have_value("")
