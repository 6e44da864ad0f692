"""What an operator does on more than one page."""

from playwright.async_api import expect


def button(within, label):
    return within.get_by_role("button", name=label, exact=True)


async def confirm(tab, label, within=None):
    await button(within or tab, label).click()
    await button(tab, "Confirm").click()


async def refresh(tab):
    """As when the tab comes to the front, which saves waiting for the next poll."""
    await tab.evaluate("refresh()")


async def buttons_of_run(tab):
    return await tab.locator(".heading button").all_inner_texts()


async def says(tab, selector, text):
    await expect(tab.locator(selector)).to_contain_text(text)
