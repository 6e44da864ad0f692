"""The debugger shows an archived run, and names the archive when that is what fails."""

import asyncio

from queuety_async import Queuety
from tests.archive.conftest import archived, objects_in
from tests.web.hosts import served


async def test_a_page_leaves_its_run_archived(h, run):
    async with served("asgi", h.app) as client:
        pages = [client.get(f"machines/{run.id}?at={at}") for at in range(1, 12)]
        assert any("thinking" in page.text for page in await asyncio.gather(*pages))
        for path in (f"machines/{run.id}", "machines", "find?q=thread"):
            assert run.id in (await client.get(path)).text
    assert await archived(h.app) == 1


async def test_a_missing_archive_is_not_taken_for_redis(h, run, folder, server, namespace):
    for each in objects_in(folder):
        each.unlink()
    for app in (h.app, Queuety(server.url, namespace=namespace)):
        async with served("asgi", app) as client:
            page = await client.get(f"machines/{run.id}")
        assert page.status_code == 503
        assert "archive" in page.text and "Redis is away" not in page.text
