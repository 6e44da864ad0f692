"""The embedded server, and the processes that come and go around it."""

import asyncio
import contextlib
import subprocess
from pathlib import Path

import psutil
import pytest
import redis

from queuety_async import ConfigurationError
from queuety_async.store.embedded.server import EmbeddedServer
from tests.support.waiting import eventually

OWNER = """
import asyncio, sys
from queuety_async import Queuety

async def main():
    print("ready", flush=True)
    sys.stdin.readline()
    async with Queuety("embedded", namespace=sys.argv[1]) as app:
        machine = app.machine("kept").state("open").on("close", "done").state("done", "completed")
        print("machine", await machine.dispatch({"kept": True}), flush=True)
        sys.stdin.readline()

asyncio.run(main())
"""


def processes_in(folder):
    found = psutil.process_iter(["cwd", "name"])
    return [process for process in found if process.info["cwd"] == str(folder.resolve())]


def servers_in(folder):
    return [process for process in processes_in(folder) if "-server" in process.info["name"]]


@pytest.fixture(params=["data"])
def folder(request, tmp_path, monkeypatch):
    path = tmp_path / request.param
    monkeypatch.setenv("QUEUETY_DATA_DIR", str(path))
    yield path
    for process in processes_in(path):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def start_owners(spawn, namespace, folder):
    """Start processes that join at one moment. Each has the `machine` that it dispatched."""

    def start(count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        owners = [spawn("-c", OWNER, namespace, **pipes) for _ in range(count)]
        for owner in owners:
            assert owner.stdout.readline() == "ready\n"
        for owner in owners:
            owner.stdin.write("\n")
        for owner in owners:
            owner.machine = next(x for x in owner.stdout if x.startswith("machine")).split()[1]
        return owners

    return start


async def assert_kept(subject_at, folder, owners):
    async with subject_at("embedded").app as app:
        for owner in owners:
            assert (await app.machine_status(owner.machine)).state == {"kept": True}
    await eventually(lambda: not processes_in(folder))


@pytest.mark.parametrize(
    "folder", ["data", "/".join(["a long 名前 " * 10] * 4)], indirect=True, ids=["short", "long"]
)
async def test_a_killed_owner_leaves_its_data_and_no_server(folder, start_owners, subject_at):
    (owner,) = start_owners(1)
    socket = Path((folder / "socket-path").read_text())
    assert len(servers_in(folder)) == 1
    assert folder.stat().st_mode & 0o077 == socket.parent.stat().st_mode & 0o077 == 0
    owner.kill()
    await eventually(lambda: not processes_in(folder))
    assert not socket.exists()
    assert socket.parent == folder or not socket.parent.exists()
    await assert_kept(subject_at, folder, [owner])


async def test_two_processes_that_start_at_once_share_a_server_until_the_last_leaves(
    folder, start_owners, subject_at
):
    owners = start_owners(2)
    (server,) = servers_in(folder)
    owners[0].stdin.write("\n")
    assert await asyncio.to_thread(owners[0].wait) == 0
    assert servers_in(folder) == [server]
    owners[1].stdin.write("\n")
    assert await asyncio.to_thread(owners[1].wait) == 0
    await eventually(lambda: not processes_in(folder))
    await assert_kept(subject_at, folder, owners)


async def test_a_killed_server_is_started_again_with_its_data(folder, subject_at, logged):
    subject = subject_at("embedded")
    async with subject.app as app, app.worker():
        ledger = await subject.ledger.dispatch()
        await app.machine_event(ledger, "add", {"n": 1})
        (server,) = servers_in(folder)
        server.kill()
        await app.machine_event(ledger, "add", {"n": 2})
        assert await subject.entries(ledger) == [{"n": 1}, {"n": 2}]
        assert await (await subject.note.enqueue(label="job")).result(timeout=20) == 1
    assert [entry["data"] for entry in logged("embedded_server_in_use")] == [str(folder)]
    await eventually(lambda: not processes_in(folder))


async def test_a_missing_server_program_gives_the_install_line(folder, subject_at, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(ConfigurationError, match="apt install redis-server"):
        await subject_at("embedded").app.__aenter__()
    assert not folder.exists()


async def test_a_data_folder_that_cannot_be_made_is_named(folder, subject_at):
    folder.write_text("a file")
    with pytest.raises(ConfigurationError, match="QUEUETY_DATA_DIR"):
        await subject_at("embedded").app.__aenter__()


async def test_a_script_that_a_crash_cut_in_half_is_never_applied(folder):
    server, script = (
        EmbeddedServer(folder),
        "redis.call('RPUSH', 't', ARGV[1]) redis.call('SET', 'h', ARGV[2])",
    )

    async def write_and_crash(item):
        with redis.Redis(unix_socket_path=await asyncio.to_thread(server.join)) as client:
            client.eval(script, 0, item, "x" * 200)
            items = client.lrange("t", 0, -1)
        for process in servers_in(folder):
            process.kill()
        await eventually(lambda: not servers_in(folder))
        return items

    await write_and_crash("cut")
    (log,) = folder.glob("appendonlydir/*.incr.aof")
    log.write_bytes(log.read_bytes()[:-100])
    await write_and_crash("second")
    assert await write_and_crash("third") == [b"second", b"third"]
    await asyncio.to_thread(server.leave)
