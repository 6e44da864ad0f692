"""The archive is away, wrong or damaged; Redis is full or goes back in time; a step is cut off."""

import asyncio
import multiprocessing
import secrets
import shutil

import pytest
from obstore.store import MemoryStore

from queuety_async import ConfigurationError, Queuety, StoreError, StoreUnavailable
from queuety_async.store.archive.objects import Objects
from queuety_async.testing import harness
from tests.archive.conftest import DAY, HOUR, LONG, archived, declare_chat, figure, objects_in, talk
from tests.support.proxy import Proxy
from tests.support.s3 import S3Server, need_s3, s3_store
from tests.support.servers import RedisServer, refuse_writes
from tests.support.waiting import eventually


async def count_is(app, count, name="runs"):
    async def holds():
        return await figure(app, name) == count

    await eventually(holds, 40)


async def test_while_s3_is_away_calls_fail_timers_and_effects_wait_and_the_rest_goes_on(server):
    need_s3()
    with S3Server() as s3:
        async with harness(Queuety(shards=2), url=server.url, archive=s3.store()) as h:
            app, chat = h.app, declare_chat(h.app)
            idle, napping = await talk(app, chat), await talk(app, chat)
            await napping.send("nap")
            await h.advance(HOUR + 1)
            s3.kill()
            for call in (idle.status, idle.cancel, idle.export, lambda: idle.delete(cascade=True)):
                with pytest.raises(StoreUnavailable, match=r"the archive .* cannot be reached"):
                    await call()
            other = await talk(app, chat)
            await other.send("nap")

            @app.job
            async def notify(ctx, number: int) -> None:
                for each in (idle, other):
                    ctx.send(each.id, "note" if each is idle else "later", {"n": number})

            for number in range(4):
                await (await notify.enqueue(number)).result(timeout=20)
                await h.drain()
            await h.advance(DAY + 1)
            assert (await other.status()).current_state == "idle"
            assert sum(each.event_name == "later" for each in await other.timeline()) >= 4
            assert len(await app.list_runs(where={"tenant": "acme"})) == 3
            info = await app.archive_info()
            assert (bool(info.problem), info.runs, info.waking) == (True, 2, 2)
            s3.start()
            # A read does not pass the effects that wait.
            assert (await idle.status()).state["notes"] == [{"n": n} for n in range(4)]
            await h.drain()
            assert (await napping.status()).current_state == "idle"


async def test_a_silent_archive_times_out(server, namespace, s3):
    async with Proxy(s3) as proxy:
        store = s3_store(proxy.port)
        options = {"namespace": namespace, "archive": store, "archive_after": 0, "call_timeout": 1}
        async with Queuety(server.url, **options) as app:
            async with app.worker():
                run = await talk(app, declare_chat(app))
                await count_is(app, 1)
            proxy.silent = True
        async with Queuety(server.url, **options) as app:
            with pytest.raises(StoreUnavailable, match="no answer in time"):
                await app.get_run(run.id).send("note")


async def test_a_url_takes_its_endpoint_and_credentials_from_the_environment(
    server, namespace, s3, monkeypatch
):
    for name, value in (s3.variables | {"QUEUETY_ARCHIVE_URL": s3.url}).items():
        monkeypatch.setenv(name, value)
    async with Queuety(server.url, namespace=namespace, archive_after=0) as app, app.worker():
        run = await talk(app, declare_chat(app))
        await count_is(app, 1)
        assert (await run.status()).state["messages"] == [LONG] * 2
        await run.delete(cascade=True)
    assert [each for each in s3.objects() if run.id in each] == []


@pytest.mark.parametrize("mistake", [{"bucket": "misspelt"}, {"secret": "wrong"}])
async def test_a_worker_refuses_a_wrong_bucket_or_credentials(server, namespace, s3, mistake):
    async with Queuety(server.url, namespace=namespace, archive=s3.store(**mistake)) as app:
        with pytest.raises(ConfigurationError, match="check its name and the credentials"):
            await app.worker().__aenter__()
        assert (await app.archive_info()).problem
        assert await figure(app, "runs") == 0
    async with Queuety(server.url, namespace=namespace, archive=s3.store()) as app, app.worker():
        assert (await app.archive_info()).problem is None


@pytest.mark.parametrize("place", ["bucket", "memory:///", MemoryStore(), 5])
def test_what_is_no_archive_is_refused(place):
    with pytest.raises(ConfigurationError, match="the archive must be a URL"):
        Queuety(archive=place)


async def test_a_process_with_no_archive_or_another_is_told(server, namespace, run, folder):
    (another := folder.with_name("another")).mkdir()
    for place, message in [(None, "this process has none"), (another.as_uri(), "is not the arch")]:
        async with Queuety(server.url, namespace=namespace, archive=place) as app:
            assert [row.id for row in await app.list_runs()] == [run.id]
            for call in (app.get_run(run.id).cancel, app.worker().__aenter__):
                with pytest.raises(ConfigurationError, match=message):
                    await call()
    shutil.copytree(folder, another, dirs_exist_ok=True)
    async with Queuety(server.url, namespace=namespace, archive=another.as_uri()) as app:
        assert (await app.machine_status(run.id)).state["messages"] == [LONG] * 2


async def test_a_damaged_object_is_named_and_holds_up_no_other(h, chat, folder):
    run, other = await talk(h.app, chat), await talk(h.app, chat)
    await asyncio.gather(run.send("nap"), other.send("nap"))
    await h.advance(HOUR + 1)
    path, others = sorted(objects_in(folder), key=lambda each: each.parent.name != run.id)
    good = path.read_bytes()
    for bad, message in [(good[:-1], "cut short"), (others.read_bytes(), "is not the one")]:
        path.write_bytes(bad)
        with pytest.raises(StoreError, match=f"{path.name} in the archive .*{message}"):
            await run.send("later")
    path.unlink()
    with pytest.raises(StoreError, match="is missing"):
        await run.status()
    await h.advance(DAY)
    assert (await other.status()).current_state == "idle"
    path.write_bytes(good)
    await h.advance(60)
    assert (await run.status()).current_state == "idle"


@pytest.mark.parametrize("change", ["mail", "rejection", "artifact", "delete"])
async def test_a_change_during_the_upload_keeps_the_run(h, folder, monkeypatch, change):
    flow = h.app.workflow("flow").wait_for_signal("a", require_visit=True).wait_for_signal("b")
    run, put = h.app.get_run(await flow.dispatch({"text": LONG})), Objects.put
    changes = {
        "mail": lambda: run.send("b"),
        "rejection": lambda: asyncio.gather(run.send("a"), return_exceptions=True),
        "artifact": lambda: h.app.put_artifact(run.id, "note", "text"),
        "delete": lambda: run.delete(cascade=True),
    }

    async def change_and_put(*arguments):
        monkeypatch.undo()
        await changes[change]()
        await put(*arguments)

    monkeypatch.setattr(Objects, "put", change_and_put)
    await h.advance(HOUR + 1)
    assert Objects.put is put
    assert (await archived(h.app), objects_in(folder)) == (0, [])


async def test_what_a_dead_worker_uploaded_is_collected_and_the_run_goes_later(
    h, chat, folder, monkeypatch
):
    async def die(*_):
        monkeypatch.undo()

    await talk(h.app, chat)
    monkeypatch.setattr("queuety_async.store.operations.archiving.archive", die)
    await h.advance(HOUR + 1)
    (orphan,) = objects_in(folder)
    await h.advance(3 * DAY + HOUR)
    assert (await archived(h.app), len(objects_in(folder)), orphan.exists()) == (1, 1, False)


async def test_a_restore_that_stops_halfway_is_finished_by_a_worker(
    server, namespace, h, chat, folder
):
    run = await talk(h.app, chat, text := secrets.token_hex(400_000))
    await h.advance(HOUR + 1)
    async with Queuety(server.url, namespace=namespace, archive=folder.as_uri()) as app:
        sending = asyncio.ensure_future(app.get_run(run.id).send("note"))
        while not await figure(app, "waking"):
            pass
        await app._runtime.store.recall.close()
        await asyncio.gather(sending, return_exceptions=True)
    assert ((await run.status()).state["messages"], await archived(h.app)) == ([text] * 2, 1)
    await h.advance(31)
    assert ((await run.status()).state["messages"], await archived(h.app)) == ([text] * 2, 0)


async def test_two_processes_bring_a_run_back_at_once(server, namespace, h, chat, folder):
    run = await talk(h.app, chat, secrets.token_hex(400_000))
    before = await run.timeline(with_state=False)
    await h.advance(HOUR + 1)
    async with Queuety(server.url, namespace=namespace, archive=folder.as_uri()) as app:
        await asyncio.gather(app.get_run(run.id).send("note"), run.send("note"))
    after = await run.timeline(with_state=False)
    assert after[: len(before)] == before
    assert (await run.status()).state["notes"] == [{}, {}]


async def test_lost_replies_double_nothing(lone_server, namespace, folder):
    async with Proxy(lone_server) as proxy:
        for operation in ("take_resting", "archive_run", "restore_run", "send_event"):
            proxy.lose_replies_to(operation)
        options = {"namespace": namespace, "archive": folder.as_uri(), "archive_after": 0}
        async with Queuety(proxy.url, **options) as app, app.worker():
            run = await talk(app, declare_chat(app))
            for number in range(3):
                await count_is(app, 1)
                await run.send("note", {"n": number})
            assert (await run.status()).state["notes"] == [{"n": n} for n in range(3)]
        assert proxy.lost_replies >= 12


async def test_a_redis_restored_from_a_backup_finds_its_objects_and_drops_later_ones(folder):
    with RedisServer() as redis:
        options = {"url": redis.url, "namespace": "queuety", "archive": folder.as_uri()}
        async with harness(Queuety(), **options) as h:
            run = await talk(h.app, declare_chat(h.app))
            await h.advance(HOUR + 1)
            (backed_up,) = objects_in(folder)
            redis.client.save()
            await run.call("say", {"text": "lost"})
            await h.advance(2 * DAY)
        redis.kill()
        redis.start()
        async with harness(Queuety(), **options) as h:
            assert len(objects_in(folder)) == 2
            for days in (1, 3):
                await h.advance(days * DAY + HOUR)
            assert objects_in(folder) == [backed_up]
            assert (await h.app.machine_status(run.id)).state["messages"] == [LONG] * 2
            redis.client.flushall()
            await h.advance(9 * DAY)
            await h.advance(9 * DAY)
            assert objects_in(folder) == [backed_up]


async def test_runs_from_before_the_archive_go_there(server, namespace, app, folder):
    async with app.worker():
        await talk(app, declare_chat(app), turns=1)
    chat = app.machine("old").state("on").on("touch", None)
    await asyncio.gather(*(chat.dispatch({"text": LONG * (n % 2)}) for n in range(450)))
    options = {"namespace": namespace, "archive": folder.as_uri(), "archive_after": 0}
    async with Queuety(server.url, **options).worker():
        await count_is(app, 226)


async def test_near_maxmemory_runs_go_sooner_and_reads_need_no_writes(folder):
    with RedisServer(maxmemory="16mb") as redis:
        async with Queuety(redis.url, archive=folder.as_uri()) as app:
            diary = app.machine("diary").state("on").on("touch", None)
            made = []
            while redis.client.info()["used_memory"] < 0.75 * 16 * 2**20:
                made.append(await diary.dispatch({"text": str(10 + len(made)) * 100_000}))
            async with app.worker():
                await eventually(lambda: archived(app))
        async with Queuety(redis.url, archive=folder.as_uri()) as app:
            refuse_writes(redis, "READONLY")
            assert (await app.machine_status(made[0])).state["text"] == "10" * 100_000


async def test_values_too_large_for_one_call_together_come_back(h, monkeypatch):
    run_id = await h.app.workflow("flow").wait_for_signal("go").dispatch()
    for key in "abcdef":
        await h.app.put_artifact(run_id, key, key * 1_200_000)
    monkeypatch.setattr("queuety_async.model.limits.COMMIT_BYTES", 2_500_000)
    await h.advance(HOUR + 1)
    assert await archived(h.app) == 1
    await h.app.signal(run_id, "go")
    assert (await h.app.get_run(run_id).artifact("f")).content == "f" * 1_200_000


async def test_a_process_forked_after_using_the_archive_is_told_and_does_not_hang(
    server, namespace, run, folder
):
    async def read():
        async with Queuety(server.url, namespace=namespace, archive=folder.as_uri()) as app:
            with pytest.raises(ConfigurationError, match="forked"):
                await app.machine_status(run.id)

    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(read()))
    child.start()
    await asyncio.to_thread(child.join)
    assert child.exitcode == 0


async def test_errors_leave_out_the_secrets_in_a_url(server, namespace, run, s3):
    url = f"http://someone:hunter2@127.0.0.1:{s3.port}/runs?sig=hunter2"
    async with Queuety(server.url, namespace=namespace, archive=url) as app:
        info = await app.archive_info()
    assert info.location == f"http://127.0.0.1:{s3.port}/runs"
    assert "hunter2" not in info.problem


async def test_an_object_can_be_imported_by_hand(server, run, folder):
    async with harness(Queuety(), url=server.url) as other:
        copy = await other.load(objects_in(folder)[0].read_bytes())
        assert (await other.app.machine_status(copy)).state["messages"] == [LONG] * 2


async def test_a_run_past_the_limit_stays_and_holds_up_no_other(h, chat, monkeypatch):
    large, _ = await talk(h.app, chat, LONG * 200), await talk(h.app, chat)
    monkeypatch.setattr("queuety_async.model.limits.BUNDLE_BYTES", 4_500_000)
    await h.advance(HOUR + 1)
    assert await archived(h.app) == 1
    monkeypatch.undo()
    await h.advance(2 * HOUR)
    assert await archived(h.app) == 2
    assert (await large.status()).state["messages"] == [LONG * 200] * 2
