"""What doctor, the metrics, the CLI and the debugger say of the archive and of archived runs."""

import asyncio
import shutil

from prometheus_client import CollectorRegistry

from queuety_async import Queuety
from queuety_async.telemetry.metrics import instrument
from tests.archive.conftest import HOUR, archived, objects_in, talk
from tests.cli.conftest import Cli
from tests.support.servers import RedisServer
from tests.web.hosts import served


async def ask(server, namespace, *words, archive=None, **options):
    cli, env = Cli(server.url, namespace), {"QUEUETY_ARCHIVE_URL": archive}
    return await asyncio.to_thread(cli.json, *words, env=env, **options)


async def doctor(*arguments, **options):
    findings = (await ask(*arguments, "doctor", **options))["findings"]
    return [(each["result"], each["message"]) for each in findings if each["check"] == "archive"]


async def gauges(app):
    metrics = instrument(app, CollectorRegistry())
    await metrics.refresh()
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    return {
        s.name.removeprefix("queuety_archive_"): s.value for s in samples if "archive" in s.name
    }


async def test_reach_size_and_backlog_are_shown(server, namespace, h, chat, run, folder):
    size, archive = objects_in(folder)[0].stat().st_size, folder.as_uri()
    figures = {"needed": 0, "up": 1, "runs": 1, "bytes": size, "waking": 0, "garbage": 0}
    await talk(h.app, chat)
    async with Queuety(server.url, namespace=namespace, archive=archive, archive_after=0) as app:
        assert await gauges(app) == figures | {"backlog": 1}
        ((result, message),) = await doctor(server, namespace, archive=archive)
        assert (result, message.startswith(f"1 runs in 0.0 MiB ({archive})")) == ("ok", True)
        assert "this process has none" in (await doctor(server, namespace, code=1))[0][1]
        shutil.rmtree(folder)
        assert (await gauges(app))["up"] == 0
        assert (await doctor(server, namespace, archive=archive, code=1))[0][0] == "fail"


async def test_an_archive_is_called_for_only_when_runs_fill_redis():
    with RedisServer(maxmemory="20mb") as redis:
        async with Queuety(redis.url) as app:
            for _ in range(100):
                redis.client.rpush("something else", "x" * 100_000)
            diary = app.machine("diary").state("on").on("touch", None)
            await diary.dispatch({"text": "x" * 100_000})
            assert (await gauges(app), await doctor(redis, "queuety")) == ({"needed": 0}, [])
            redis.client.delete("something else")
            for _ in range(55):
                await diary.dispatch({"text": "x" * 100_000})
            assert await gauges(app) == {"needed": 1}
            assert (await doctor(redis, "queuety"))[0][0] == "warn"


async def test_the_cli_and_the_debugger_show_an_archived_run(server, namespace, h, chat, folder):
    run = await talk(h.app, chat, "a telling phrase " * 300)
    commands = [("runs", "show", run.id), ("runs", "timeline", run.id), ("runs", "list")]

    async def answers():
        return [await ask(server, namespace, *each, archive=folder.as_uri()) for each in commands]

    before = await answers()
    await h.advance(HOUR + 1)
    assert await answers() == before
    async with served("asgi", h.app) as client:
        page = await client.get(f"machines/{run.id}")
    assert (page.status_code, "a telling phrase" in page.text) == (200, True)
    assert await archived(h.app) == 1
