"""A statechart's page: states inside their parents, and every active one marked."""

import asyncio

from playwright.async_api import expect

from tests.web.browser.gestures import button, says
from tests.web.browser.scene import order_chart

NESTING = {
    "active": ("payment", "shipping", "resume"),
    "payment": ("unpaid", "paid"),
    "shipping": ("waiting", "packing", "shipped"),
}


async def edges_of(tab, state):
    box = await tab.locator(f"#node-{state} .shape").bounding_box()
    return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]


async def marks(tab, *states):
    await expect(tab.locator(".node.current .title")).to_have_text(states)


async def send(tab, event):
    await button(tab.locator("#waits"), event).click()
    await button(tab, "Send").click()


async def test_the_order_chart(app, tab, root):
    run_id = await order_chart(app).dispatch({"pay_by": "2999-01-01T00:00:00Z"})
    await tab.goto(f"{root}machines/{run_id}")
    for parent, children in NESTING.items():
        left, top, right, bottom = await edges_of(tab, parent)
        for child in children:
            x0, y0, x1, y1 = await edges_of(tab, child)
            assert left < x0 < x1 < right and top < y0 < y1 < bottom, child
    payment, shipping = await edges_of(tab, "payment"), await edges_of(tab, "shipping")
    assert payment[2] < shipping[0] and payment[1] == shipping[1]
    for label in ("at pay_by", "always [", "done"):
        await expect(tab.locator(".arrow text", has_text=label)).to_have_count(1)
    await marks(tab, "active", "payment", "shipping", "unpaid", "waiting")
    await says(tab, "#summary .inline", "unpaid, waiting")
    await says(tab, "#waits", "it goes to cancelled")

    await send(tab, "hold")
    await marks(tab, "on_hold")
    await send(tab, "release")
    async with app.worker(grace=0):
        await send(tab, "pay")
        await marks(tab, "active", "payment", "shipping", "paid", "packing")
        await says(tab, ".stream", "Two boxes")
    taken = await tab.locator(".arrow.taken text").all_text_contents()
    assert sorted(text.split()[0] for text in taken) == ["always", "hold", "pay", "release"]
    await tab.get_by_label("First event").click()
    await marks(tab, "active", "payment", "shipping", "unpaid", "waiting")

    await tab.goto(root + "machines")
    await tab.get_by_label("State").select_option("packing")
    await tab.wait_for_url("**state=packing")
    await says(tab, "tbody", "paid, packing")


async def test_each_region_streams_apart_and_a_fork_marks_both_its_arrows(app, tab, root):
    async def speak(ctx, payload):
        await ctx.chunk(payload["text"])
        await asyncio.Event().wait()

    builder = (
        app.machine("duet").state("idle").on("go", ["high", "low"]).state("both", parallel=True)
    )
    for voice in ("high", "low"):
        builder = builder.state(f"{voice}_part", parent="both")
        builder = builder.state(voice, parent=f"{voice}_part").action(speak, {"text": voice * 2})
    builder = builder.state("light", parent="both").state("off", parent="light").on("flip", "on")
    run_id = await builder.state("on", parent="light").dispatch()
    async with app.worker(grace=0):
        await app.machine_event(run_id, "go")
        await tab.goto(f"{root}machines/{run_id}")
        await expect(tab.locator(".stream")).to_have_count(2)
        await expect(tab.locator(".arrow.taken")).to_have_count(2)
        await send(tab, "flip")
        await says(tab, "#summary .inline", "high, low, on")
        await expect(tab.locator(".stream pre")).to_have_text(["highhigh", "lowlow"])
        await expect(tab.locator(".stream h3")).to_contain_text(["high", "low"])
