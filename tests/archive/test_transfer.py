"""`queuety export` and `queuety import` move a whole namespace."""

import asyncio
import io
import subprocess

import pytest

from queuety_async import ConfigurationError, Queuety
from queuety_async.store.operations import namespaces, tasks
from queuety_async.store.transfer import frames
from queuety_async.testing import harness
from tests.archive.conftest import DAY, HOUR, LONG, archived, declare_chat, objects_in, talk
from tests.cli.conftest import Cli
from tests.faults import tour
from tests.stored_format.test_stored_format import load
from tests.stored_format.writing import FOLDER
from tests.support.servers import RedisServer


@pytest.fixture
def target():
    with RedisServer() as started:
        yield started


@pytest.fixture
def file(tmp_path):
    return tmp_path / "namespace.export"


def contents(server, namespace):
    """Every key that is meant to move, by Redis's own account."""
    client = server.client
    readers = {
        b"hash": client.hgetall,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"set": client.smembers,
        b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
        b"stream": client.xrange,
    }
    keys = client.keys(f"{namespace}:*")
    found = {key: readers[client.type(key)](key) for key in keys}
    own = (b"}:meta", b"}:resting", b"}:garbage")
    return {key: value for key, value in found.items() if value and not key.endswith(own)}


def declare(app, done):
    @app.job(concurrency_group="mail")
    async def send_mail(to: str) -> None:
        done.append(to)

    return declare_chat(app), send_mail


async def fill(server, namespace, archive=None):
    """Returns the id of a napping chat, which is archived if there is an archive."""
    app = Queuety(shards=3)
    async with harness(app, url=server.url, namespace=namespace, archive=archive) as h:
        chat, send_mail = declare(app, [])
        napping = await talk(app, chat, key="thread")
        await napping.send("nap")
        await h.advance(HOUR + 1)
        await app.set_budget(group="mail", concurrency=50)
        await send_mail.with_options(delay=HOUR).enqueue("later")
        await send_mail.enqueue_many([{"to": str(number)} for number in range(1500)])
    async with app_at(server, namespace) as plain:
        shard = plain._runtime.store.shard_of((await plain.list_jobs(status="pending"))[0].id)
        await tasks.heartbeat(shard, "dead-worker", 1, True, "{}")
        assert await tasks.claim(shard, "dead-worker", 5, ["default"], [0] * 4)
    return napping.id


def app_at(server, namespace):
    return Queuety(server.url, namespace=namespace)


async def command(server, namespace, *words, archive=None, **options):
    env = {"QUEUETY_ARCHIVE_URL": archive}
    return await asyncio.to_thread(Cli(server.url, namespace), *words, env=env, **options)


async def test_everything_goes_on_in_the_new_place(server, namespace, target, file, folder):
    archive, done = folder.as_uri(), []
    run_id = await fill(server, namespace, archive)
    (original,) = objects_in(folder)
    told = await command(server, namespace, "export", file, archive=archive)
    assert told.stdout == "exported 1 runs (1 archived) and 1,501 jobs\n"
    refusal = await command(target, "moved", "import", file, code=2)
    assert ("needs an archive" in refusal.stderr, target.client.dbsize()) == (True, 0)
    for _ in range(2):
        await command(target, "moved", "import", file, archive=archive)
    async with harness(Queuety(), url=target.url, namespace="moved", archive=archive) as h:
        chat, _ = declare(h.app, done)
        assert (await chat.find("thread"), await archived(h.app)) == (run_id, 1)
        assert [each.concurrency for each in await h.app.list_budgets()] == [50]
        await h.advance(DAY)
        assert sorted(done) == sorted(["later", *map(str, range(1500))])
        run = h.app.get_run(run_id)
        assert (await run.call("say", {"text": "x"})).state["messages"] == [LONG, LONG, "x"]
        await run.delete(cascade=True)
    assert objects_in(folder) == [original]


async def test_no_key_is_left_out(server, namespace, target, file, folder):
    app = Queuety(shards=2, archive=folder.as_uri())
    async with harness(app, url=server.url, namespace=namespace) as h:
        for part in (tour._workflows, tour._budgets, tour._machines, tour._jobs):
            await part(h)
    await command(server, namespace, "export", file)
    await command(target, namespace, "import", file)
    assert contents(target, namespace) == contents(server, namespace)


async def test_a_namespace_that_a_crash_left_in_format_1_moves(target, file):
    with RedisServer() as old:
        load(old, FOLDER / "format-1.jsonl")
        await command(old, "queuety", "export", file)
        await command(target, "queuety", "import", file)
        assert contents(target, "queuety") == contents(old, "queuety")


async def test_it_goes_through_a_pipe(server, namespace, target, spawn):
    await fill(server, namespace)
    words = ("-", "--namespace", namespace)
    reading = spawn("-m", "queuety_async", "export", *words, stdout=subprocess.PIPE)
    writing = spawn(
        "-m", "queuety_async", "import", *words, "--url", target.url, stdin=reading.stdout
    )
    assert (reading.wait(60), writing.wait(60)) == (0, 0)
    assert contents(target, namespace) == contents(server, namespace)


async def test_an_import_that_stops_shuts_others_out_and_can_be_run_again(
    server, namespace, target, file, monkeypatch
):
    await fill(server, namespace)
    await command(server, namespace, "export", file)
    write = namespaces.write

    async def write_and_stop(*arguments):
        await write(*arguments)
        raise InterruptedError

    with monkeypatch.context() as patched:
        patched.setattr(namespaces, "write", write_and_stop)
        for _ in range(2):
            with pytest.raises(InterruptedError):
                await command(target, namespace, "import", file)
    async with app_at(target, namespace) as early:
        with pytest.raises(ConfigurationError, match="half imported"):
            await early.list_runs()
    await command(server, namespace, "export", other := file.with_name("other"))
    assert "another export" in (await command(target, namespace, "import", other, code=1)).stderr
    await command(target, namespace, "import", file)
    assert contents(target, namespace) == contents(server, namespace)


async def test_a_bad_file_or_target_changes_nothing(server, namespace, target, file):
    await fill(server, namespace)
    await command(server, namespace, "export", file)
    good, without_second = file.read_bytes(), io.BytesIO()
    for frame in frames.read(io.BytesIO(good)):
        if frame.number != 2:
            frames.write(without_second, frame)
    for bad, message in [
        (good[:-1], "cut short"),
        (good[:18], "cut short"),
        (good[:-20] + bytes([good[-20] ^ 1]) + good[-19:], "altered"),
        (good + b"x", "altered"),
        (without_second.getvalue(), "out of order"),
        (good[:34] + b"\x63" + good[35:], "format 99"),
        (good[:18] + b"\xff" * 4 + good[22:], "at most 512 MiB"),
        (b"", "not a namespace"),
    ]:
        assert message in (await command(target, "new", "import", "-", input=bad, code=2)).stderr
    assert target.client.dbsize() == 0
    for shards, code, message in [(3, 1, "it has runs, jobs"), (1, 2, "has 1 shards, not 3")]:
        async with Queuety(target.url, namespace=f"used-{shards}", shards=shards) as used:
            await declare_chat(used).dispatch()
        before = contents(target, "*")
        assert (
            message in (await command(target, f"used-{shards}", "import", file, code=code)).stderr
        )
        assert contents(target, "*") == before


async def test_a_namespace_in_use_is_not_exported(server, namespace, file, app, monkeypatch):
    file.write_text("an earlier export")
    await command(server, "misspelt", "export", file, code=3)
    await command(server, namespace, "export", file / "nowhere" / "file", code=1)
    async with app.worker():
        assert "workers are" in (await command(server, namespace, "export", file, code=1)).stderr
    read, loop = namespaces.read, asyncio.get_running_loop()

    def read_after_a_write(*arguments):
        asyncio.run_coroutine_threadsafe(app.pause_queue(), loop).result()
        return read(*arguments)

    monkeypatch.setattr(namespaces, "read", read_after_a_write)
    assert "changed meanwhile" in (await command(server, namespace, "export", file, code=1)).stderr
    assert [each.read_text() for each in file.parent.iterdir()] == ["an earlier export"]
