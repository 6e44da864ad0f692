"""The pages can be read: in both themes, with long names, and on a phone."""

import json
import subprocess

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from tests.web.browser.gestures import button, confirm, says
from tests.web.browser.scene import incident, twelve_states

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
OFF_THE_SIDE = """() => {
    const right = (element) => element.getBoundingClientRect().right;
    const room = (element) => Math.min(right(element.closest(".card, body")), innerWidth);
    const parts = [...document.querySelectorAll(".top a, td, main button, .card")];
    return parts.filter((each) => right(each) > room(each)).map((each) => each.outerHTML);
}"""


async def test_every_page_has_contrast_and_fits_the_width(app, tab, root):
    rules = {"runOnly": ["color-contrast"], "resultTypes": ["violations"]}
    await tab.add_init_script(Axe().axe_script)
    async with incident(app) as pages:
        for name, path in pages.items():
            await tab.goto(root + path)
            for size, theme in ((LAPTOP, "light"), (PHONE, "dark")):
                await tab.set_viewport_size(size)
                await tab.emulate_media(color_scheme=theme)
                assert await tab.evaluate(OFF_THE_SIDE) == [], (name, size)
                found = await tab.evaluate("rules => axe.run(rules)", rules)
                assert found["violations"] == [], (name, theme)

        await tab.get_by_role("link", name="Dead letters").click()
        await confirm(tab, "Delete", tab.locator("#letters tbody tr").first)
        await says(tab, "#letters h2", "2 jobs")


async def test_twelve_states_fit_and_zoom(app, tab, root):
    async def in_view():
        pane = await tab.locator("#diagram").bounding_box()
        boxes = [await node.bounding_box() for node in await tab.locator(".node .shape").all()]
        bottom = min(pane["y"] + pane["height"], LAPTOP["height"])
        return [box for box in boxes if pane["y"] <= box["y"] <= bottom - box["height"]]

    run_id = await twelve_states(app).dispatch()
    await tab.set_viewport_size(LAPTOP)
    await tab.goto(f"{root}machines/{run_id}")
    fitted = await in_view()
    assert len(fitted) == 12
    assert fitted[0]["height"] > 24
    for _ in range(2):
        await button(tab, "Zoom in").click()
    await app.machine_event(run_id, "to_checkout")
    await says(tab, ".node.current", "checkout")
    assert (await in_view())[0]["height"] > 1.6 * fitted[0]["height"]
    await button(tab, "Fit the diagram").click()
    assert len(await in_view()) == 12


async def test_the_dashboards_link_works_from_another_site(tab, spawn, namespace):
    command = ("dashboard", "--port", 0, "--json", "--namespace", namespace)
    dashboard = spawn("-m", "queuety_async", *command, stdout=subprocess.PIPE)
    url = json.loads(dashboard.stdout.readline())["url"]
    # To a browser, the same server under another name is another site.
    runbook = url.replace("127.0.0.1", "localhost").partition("?")[0] + "runbook"
    link = f'<a href="{url}">Dashboard</a>'
    await tab.route(runbook, lambda route: route.fulfill(body=link, content_type="text/html"))
    await tab.goto(runbook)
    await tab.get_by_role("link").click()
    await expect(tab.locator("h1")).to_have_text("Overview")
    assert "token" not in tab.url
