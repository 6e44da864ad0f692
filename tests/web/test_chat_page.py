"""The chat example in a browser. Its tests are few and long, since each starts a server."""

import re

from playwright.async_api import expect as expect_soon

from tests.agents.provider import Provider


def expect(locator):
    expect_soon.set_options(timeout=30_000)
    return expect_soon(locator)


async def say(tab, text):
    await tab.get_by_label("Message").fill(text)
    await tab.get_by_role("button", name="Send").click()
    await expect(tab.get_by_label("Message")).to_have_value("")


def reply_to(text):
    return f"(Stand-in model) You said: {text}"


async def test_streaming_stopping_reloading_scrolling_and_approving(service, tab):
    await service.start_chat()
    await tab.set_viewport_size({"width": 700, "height": 600})
    await tab.goto(str(service.client.base_url))
    bubbles, draft = tab.locator("#history p"), tab.locator("#drafts p")
    counted = " ".join(map(str, range(900)))

    # A double click sends once and stops nothing.
    await tab.get_by_label("Message").fill(counted)
    await tab.get_by_role("button", name="Send").dblclick(delay=100)
    await expect(draft).to_contain_text(reply_to("0 1 2 3 4 5 6 7 8 9"))

    # A reload has the whole reply so far, also when an event has come in the middle of it.
    await say(tab, "<u>hi</u>")
    await expect(tab.get_by_role("status")).to_have_text("Queued: <u>hi</u>")
    await tab.reload()
    await expect(draft).to_contain_text(" 20 21 ")
    seen = await draft.text_content()
    assert reply_to(counted).startswith(seen)

    # A stop keeps it, and the queued message follows.
    await tab.get_by_role("button", name="Stop").click()
    stopped = re.compile(re.escape(seen))
    await expect(bubbles).to_have_text([counted, stopped, "<u>hi</u>", reply_to("<u>hi</u>")])
    await expect(tab.locator(".assistant.stopped")).to_have_count(1)

    await say(tab, "refund 17 18")
    await tab.get_by_role("button", name="Approve").first.dblclick(delay=200)
    await expect(tab.locator("#approvals p")).to_have_text([re.compile("18")])
    await tab.get_by_role("button", name="Deny").click()
    results = ["Order 17 is refunded.", "The call was denied."]
    await expect(tab.locator("#history .tool")).to_have_text(results)

    # The page is long by now, and each line of a reply stays in view as it comes.
    await say(tab, "streaming-in-view " * 200)
    await expect(draft).to_contain_text("streaming-in-view " * 20)
    hidden = (
        "p => p.getBoundingClientRect().bottom - p.closest('main').getBoundingClientRect().bottom"
    )
    assert await tab.locator("main").evaluate("main => main.scrollHeight > main.clientHeight")
    assert await draft.evaluate(hidden) <= 1
    await expect(draft).to_be_in_viewport()
    await expect(tab.locator("#notice")).to_be_empty()


async def test_an_outage_loses_neither_the_chat_nor_a_message_nor_the_stream(service, tab, redis):
    await service.start_chat()
    await tab.goto(str(service.client.base_url))
    await say(tab, "one")
    await expect(tab.locator("#history p")).to_have_count(2)
    reloaded = await tab.context.browser.new_page()
    redis.client.save()
    redis.kill()

    # The first tab's stream ends, and is answered at least once more during the outage.
    async with tab.expect_response("**/stream?*", timeout=60_000) as retried:
        await reloaded.goto(tab.url)
        await tab.get_by_label("Message").fill("two")
        await tab.get_by_role("button", name="Send").click()
        await expect(tab.locator("#problem")).to_have_text("Not sent. The chat is unavailable.")
        await expect(tab.get_by_label("Message")).to_have_value("two")
        await expect(reloaded.locator("#offline")).to_contain_text("Trying again")
    assert (await retried.value).status == 200

    redis.start()
    await expect(reloaded.locator("#history p")).to_have_count(2)
    await say(tab, "two")
    assert reloaded.url == tab.url
    for page in (tab, reloaded):
        said = ["one", reply_to("one"), "two", reply_to("two")]
        await expect(page.locator("#history p")).to_have_text(said)
        await expect(page.locator("#problem, #offline")).to_have_text(["", ""])


async def test_a_model_by_name_a_proxys_503_and_a_failed_turn(service, tab):
    async with Provider() as provider:
        provider.script = [["Hello ", "there"], 400]
        model = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "unused"}
        await service.start_chat(CHAT_MODEL="openai-chat:stand-in", **model)
        await tab.route("**/stream?*", lambda route: route.fulfill(status=503), times=1)
        await tab.goto(str(service.client.base_url.join("#no-such-chat")))
        await say(tab, "hi")
        await expect(tab.locator("#history p")).to_have_text(["hi", "Hello there"])
        await say(tab, "again")
        await expect(tab.locator("#failure")).to_have_text("The reply failed. Not answered: again")
