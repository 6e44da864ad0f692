import os
import shutil

import pytest
from playwright.async_api import async_playwright

from queuety_async import Permanent
from tests.web.hosts import HOSTS, served
from tests.web.services import observer, redis, service  # noqa: F401


@pytest.fixture(params=HOSTS)
def host(request):
    return request.param


@pytest.fixture
async def client(host, app):
    async with served(host, app) as connected:
        yield connected


@pytest.fixture
def review(app):
    async def draft(state, ctx):
        if state.get("broken") and ctx.attempt == 1:
            raise Permanent("the pen is dry")
        for word in state.get("words", ()):
            await ctx.chunk(word)
        await ctx.put_artifact("notes/first draft", "Dear reader", "text")
        return {"draft": "secret draft", "_event": "drafted"}

    builder = app.machine("review").version("v1").state("idle").on("write", "drafting", merge=True)
    builder = builder.state("drafting").action(draft).on("drafted", "reviewing")
    builder = builder.state("reviewing").on("approve", "done").on("redo", "drafting")
    return app.register(builder.state("done", "completed"))


@pytest.fixture
def report(app):
    async def gather(state):
        return {"rows": 3}

    async def publish(state):
        return {"published": True}

    builder = app.workflow("report").then(gather, "gather")
    builder = builder.wait_for_signal("go", "go", "hold")
    return app.register(builder.then(publish, "publish"))


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("QUEUETY_REQUIRE_BROWSER") else pytest.skip
        give_up(f"no {names[0]} on PATH")
    return path


@pytest.fixture(scope="module")
async def chromium():
    path = program("chromium", "chromium-browser")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        yield browser
        await browser.close()


@pytest.fixture
async def tab(chromium):
    """A page of headless Chromium. A script error or a breach of the policy fails the test."""
    context, trouble = await chromium.new_context(viewport={"width": 1400, "height": 900}), []
    context.on("weberror", lambda found: trouble.append(found.error))
    context.on("console", lambda m: "Security Policy" in m.text and trouble.append(m.text))
    yield await context.new_page()
    await context.close()
    assert trouble == []
