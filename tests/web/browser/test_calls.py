"""A button does what the page showed, once, and the page says what came of it."""

import asyncio

import pytest
from playwright.async_api import expect
from starlette.responses import HTMLResponse, RedirectResponse

from queuety_async import Permanent
from tests.jobs.support import counted
from tests.web.browser.gestures import button, buttons_of_run, confirm, refresh, says
from tests.web.browser.scene import at, saga


@pytest.fixture
async def gates(app):
    """A run at the first of two approvals."""
    builder = app.workflow("contract").wait_for_approval(result_key="one", name="finance")
    builder = builder.wait_for_approval(result_key="two", name="legal")
    async with app.worker():
        run = app.get_run(await builder.dispatch(idempotency_key="c-9"))
        await at(run, "finance")
        yield run


@pytest.fixture
def bury(app):
    @app.job
    async def charge(error: str):
        raise {"KeyError": KeyError, "Permanent": Permanent}[error]("declined")

    async def add(count, error="Permanent"):
        dead = (await app.queue_stats()).dead
        once = charge.with_options(max_attempts=1)
        jobs = await once.enqueue_many([{"error": error}] * count)
        async with app.worker():
            await counted(app, "dead", dead + count)
        return {job.id for job in jobs}

    return add


async def test_the_second_of_two_approvals_does_not_pass_the_next_gate(tab, root, gates):
    other = await tab.context.new_page()
    for each in (tab, other):
        await each.goto(f"{root}workflows/{gates.id}")
        await button(each.locator("#waits"), "approval").click()
    await button(other, "Send").click()
    await says(other, "#toast", "Sent approval to contract c-9")
    await says(tab, "#summary .inline", "legal")
    await says(tab, "#send", "finance")
    await button(tab, "Send").click()
    await says(tab, "#send .problem", "has moved on")
    assert (await at(gates, "legal")).state.keys() == {"one"}

    await button(tab, "Close").click()
    await says(tab, "#send", "legal")
    await button(tab.locator("#waits"), "approval").click()
    await button(tab, "Send").click()
    await says(tab, "h1", "Completed")


async def lose_reply(route):
    # The browser adds this header after the point at which a test can step in.
    await route.fetch(headers=route.request.headers | {"sec-fetch-site": "same-origin"})
    await route.abort()


async def test_starting_again_after_a_lost_reply_starts_once(app, tab, root, review):
    await tab.goto(root + "machines")
    await tab.route("**/api/machines", lose_reply, times=1)
    await button(tab, "Start a machine").click()
    for outcome in ("may or may not", "had already been sent"):
        await button(tab, "Start").click()
        await says(tab, "#start .problem", outcome)
        await expect(tab.locator("body.calling")).to_have_count(0)
    assert len(await app.list_runs()) == 1


async def test_sending_again_after_a_lost_reply_sends_once(app, tab, root):
    builder = app.machine("till").state("open").on("add", None, append_to="items")
    run = app.get_run(await builder.dispatch())
    await tab.goto(f"{root}machines/{run.id}")
    await tab.route("**/events", lose_reply, times=1)
    for outcome in ("may or may not", "had already been sent", "Sent add"):
        if not await tab.locator("#send").is_visible():
            await button(tab.locator("#waits"), "add").click()
        await button(tab, "Send").click()
        await says(tab, "body", outcome)
        assert len((await run.status()).state["items"]) == 1 + (outcome == "Sent add")


async def test_a_control_spares_a_run_that_moved_on_behind_its_dialog(tab, root, gates):
    await tab.goto(f"{root}workflows/{gates.id}")
    await button(tab, "Cancel").click()
    await says(tab, "#confirm", "Cancel contract c-9?")
    await gates.call("approval")
    await says(tab, "#summary .inline", "legal")
    await button(tab, "Confirm").click()
    await says(tab, "#toast.bad", "the call was for visit")
    assert (await gates.status()).status == "waiting_for_signal"


@pytest.mark.parametrize("login", [RedirectResponse("/login"), HTMLResponse("Sign in"), False])
async def test_an_expired_login_is_told(app, tab, serve, login):
    verdicts = [True]
    await app.job(name="mail")(lambda: None).enqueue()
    async with serve(app, authorize=lambda request: verdicts[-1]) as root:
        await tab.goto(root)
        verdicts.append(login)
        await button(tab, "Pause").click()
        await says(tab, "#toast.bad", "signed out")
        await says(tab, "#trouble", "You are signed out")
        await expect(tab.locator("#live")).to_have_text("Not live")
    assert not (await app.queue_stats()).paused


async def test_a_double_click_is_one_action(app, tab, root, bury):
    posts = []
    tab.on("request", lambda request: request.method == "POST" and posts.append(request.url))

    async def click_twice(label, within, until):
        """The second lands on whatever has taken the place of the first one's button."""
        await button(within, label).first.hover()
        for count in (1, 2):
            await tab.mouse.down(click_count=count)
            await tab.mouse.up(click_count=count)
            await says(tab, "main", until)
            await expect(tab.locator("body.calling")).to_have_count(0)

    await bury(3)
    await tab.goto(root + "dead-letters")
    await click_twice("Retry", tab.locator("#letters"), "2 jobs")
    await tab.goto(root)
    await click_twice("Pause", tab, "Resume")
    stats = await app.queue_stats()
    assert (len(posts), stats.dead, stats.paused) == (2, 2, True)

    await button(tab, "Resume").evaluate("button => { button.click(); button.click() }")
    await says(tab, "#toast", "Resumed the queue default")
    assert len(posts) == 3


async def test_delete_all_deletes_those_that_it_named(app, tab, root, bury):
    await bury(150)
    await tab.goto(root + "dead-letters")
    await button(tab, "Delete all").click()
    later = await bury(5)
    await refresh(tab)
    await says(tab, "#letters h2", "155 jobs")
    await says(tab, "#confirm", "Delete 150 dead letters?")
    await button(tab, "Confirm").click()
    await says(tab, "#toast", "Deleted 150 dead letters")
    assert {job.id for job in await app.dead_letters()} == later


async def test_a_group_of_dead_letters_is_retried_or_deleted(app, tab, root, bury):
    _, retried = await bury(3), await bury(2, "KeyError")
    await tab.goto(root + "dead-letters")
    groups = tab.locator("#causes tbody tr")
    await expect(groups).to_contain_text(["Permanent", "KeyError"])
    await confirm(tab, "Retry 2")
    await says(tab, "#toast", "2 dead letters of charge with KeyError")
    await confirm(tab, "Delete 3")
    await says(tab, "main", "No dead letters")
    assert {job.id for job in await app.list_jobs()} == retried


async def test_a_misspelt_signal_and_a_taken_key_are_told(app, tab, root, gates, review):
    await tab.goto(f"{root}workflows/{gates.id}")
    await button(tab, "Send signal").click()
    await tab.get_by_role("textbox", name="Signal").fill("aproval")
    await button(tab, "Send").click()
    await says(tab, "#send .problem", "will not be taken")
    await says(tab, "#send .problem", "Did you mean 'approval'?")
    await expect(tab.locator("#toast")).to_be_hidden()
    await says(tab, "#waits", "aproval × 1")  # noqa: RUF001

    taken = await review.dispatch(idempotency_key="r-1")
    await tab.goto(root + "machines")
    await button(tab, "Start a machine").click()
    await tab.get_by_label("Idempotency key").fill("r-1")
    await button(tab, "Start").click()
    await says(tab, "#start .problem", "Nothing was started")
    await tab.get_by_role("link", name="Open that run").click()
    await says(tab, "#summary", taken)


async def test_a_rewind_restores_the_round_that_is_on_screen(app, tab, root):
    async def count(state):
        return {"round": state["round"] + 1}

    builder = app.workflow("loop").then(count, "count").delay(0.001)
    run = app.get_run(await builder.repeat_until("count", "round", 3).dispatch({"round": 0}))
    async with app.worker():
        await run.wait(timeout=20)
    await tab.goto(f"{root}workflows/{run.id}")
    await tab.locator("#timeline a", has_text="Step completed").first.click()
    await says(tab, ".changes .added", "round: 1")
    await confirm(tab, "Rewind to #3")
    await tab.locator("#timeline a", has_text="Workflow rewound").click()
    await says(tab, ".changes .removed", "round: 3")
    assert (await run.status()).state == {"round": 1}


async def test_a_run_has_only_the_buttons_that_apply(app, tab, root, review, report):
    async def offered(run_id, query=""):
        await tab.goto(f"{root}{(await app.get_run(run_id).status()).kind}s/{run_id}{query}")
        return await buttons_of_run(tab)

    done, broken, paused = [await review.dispatch({"broken": n == 1}) for n in range(3)]
    may_release = asyncio.Event()
    trip, finished = await saga(app, may_release).dispatch(), await report.dispatch()
    assert await offered(finished) == ["Fork", "Pause", "Cancel"]
    await app.pause_machine(paused)
    async with app.worker():
        for run_id, event in (
            (done, "write"),
            (done, "approve"),
            (broken, "write"),
            (finished, "go"),
        ):
            await app.get_run(run_id).call(event)
        await tab.goto(f"{root}workflows/{trip}")
        await says(tab, "h1", "Compensating")
        assert await buttons_of_run(tab) == ["Pause"]
        may_release.set()
        await app.workflow_wait(trip)
    assert await offered(done) == await offered(finished) == await offered(trip) == []
    assert await offered(trip, "?at=3") == []
    assert await offered(finished, "?at=3") == ["Rewind to #3"]
    assert await offered(broken) == ["Fork", "Cancel", "Retry"]
    assert await offered(paused) == ["Fork", "Resume", "Cancel", "Send event"]
