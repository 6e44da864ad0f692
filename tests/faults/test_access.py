"""TLS, the documented ACL, and the keys that a script may touch."""

import asyncio
import contextlib
import re
import subprocess
from pathlib import Path

import msgspec
import pytest
import redis.asyncio

from queuety_async import ConfigurationError, Durability, Queuety, StoreUnavailable
from queuety_async.store import linker
from queuety_async.testing import harness
from tests.faults.tour import tour
from tests.support.servers import Cluster, RedisServer, free_port, one_node_cluster

PAGE = (Path(__file__).parents[2] / "docs" / "redis.md").read_text("utf-8")
LEAST_ACL = re.search(r"^ACL SETUSER queuety[^`]*", PAGE, re.MULTILINE)[0].split()


class Call(msgspec.Struct, array_like=True):
    operation: str


@pytest.fixture
def tls(tmp_path):
    """A port that needs a client certificate, and the query with which to reach it."""
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    command = ["openssl", *request.split(), *names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    pair = {"tls_cert_file": certificate, "tls_key_file": key, "tls_ca_cert_file": certificate}
    with RedisServer(tls_port=port, **pair) as server:
        server.tls_port, server.pair = port, pair
        server.identity = f"ssl_certfile={certificate}&ssl_keyfile={key}"
        server.trust = f"ssl_ca_certs={certificate}"
        yield server


async def test_work_runs_over_tls_and_goes_on_after_a_cut(tls, subject_at):
    subject = subject_at(f"rediss://127.0.0.1:{tls.tls_port}?{tls.identity}&{tls.trust}")
    async with subject.app.worker():
        for kind in ("normal", "pubsub", "normal"):
            assert await (await subject.note.enqueue(label="job")).result(timeout=20) == 1
            assert tls.client.client_kill_filter(_type=kind)


def test_blocking_calls_log_in_over_tls_and_go_on_after_a_cut(tls):
    tls.client.execute_command("ACL SETUSER web on >secret ~* &* +@all")
    app = Queuety(f"rediss://web:secret@127.0.0.1:{tls.tls_port}/3?{tls.identity}&{tls.trust}")
    job = app.job(name="note")(lambda: None)
    with contextlib.closing(app.sync):
        for _ in range(2):
            for _ in range(4):
                job.sync.enqueue()
            assert app._runtime.blocking.line._connection
            assert tls.client.client_kill_filter(user="web")
        assert app.sync.queue_stats().pending == 8


async def test_redirections_in_a_cluster_stay_on_tls(tls, subject_at):
    cluster = Cluster(2, tls_cluster="yes", **tls.pair)
    ports = [node.settings.setdefault("tls_port", free_port()) for node in cluster.nodes]
    subject = subject_at(f"rediss+cluster://127.0.0.1:{ports[0]}?{tls.identity}&{tls.trust}")
    with cluster:
        async with subject.app as app, app.worker():
            jobs = [await subject.note.enqueue(label="job") for _ in range(16)]
            assert [await job.result(timeout=20) for job in jobs] == [1] * 16
            used = {node.address for node in await app.server_info()}
    assert used == {f"127.0.0.1:{port}" for port in ports}


async def test_a_certificate_that_is_not_trusted_or_for_another_name_is_refused(tls):
    for host, query in (("127.0.0.1", tls.identity), ("localhost", f"{tls.identity}&{tls.trust}")):
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            await Queuety(f"rediss://{host}:{tls.tls_port}?{query}").__aenter__()


async def test_a_self_signed_certificate_is_refused_with_the_way_to_accept_it(tls):
    url = f"valkeys://localhost:{tls.tls_port}?{tls.identity}"
    with pytest.raises(StoreUnavailable, match="ssl_cert_reqs=none"):
        await Queuety(url).__aenter__()
    async with Queuety(f"{url}&ssl_cert_reqs=none") as app:
        await app.pause_queue()


@pytest.mark.parametrize("start_server", [RedisServer, one_node_cluster])
async def test_the_documented_acl_is_enough(start_server, tmp_path):
    with start_server() as server:
        server.client.execute_command(*LEAST_ACL)
        url = server.url.replace("//", "//queuety:password@")
        async with harness(
            Queuety(shards=2, archive=tmp_path.as_uri()), url=url, namespace="queuety"
        ) as h:
            await tour(h)
        async with Queuety(url, durability=Durability()) as app:
            await app.pause_queue()
        assert server.client.acl_log() == []


def test_the_documented_acl_has_each_command_that_the_lua_names(server):
    sources = linker.read_modules(linker.FOLDER).values()
    words = {word.lower() for text in sources for word in re.findall(r'"([A-Z]+)"', text)}
    granted = {rule[1:].partition("|")[0] for rule in LEAST_ACL if rule.startswith("+")}
    named = words & {name.decode() for name in server.client.command_list()}
    assert named - granted == {"publish"}  # Only for a server without SPUBLISH.


async def test_start_up_names_each_right_of_the_documented_acl_that_is_withheld(server):
    # Without these it works, with a fall-back, or only on a Cluster or another database.
    optional = {
        "+ltrim",
        "+zcount",
        "+type",
        "+memory|usage",
        "+info",
        "+select",
        "+cluster|slots",
        "+cluster|nodes",
    }
    url = server.url.replace("//", "//queuety:password@")
    for right in {rule for rule in LEAST_ACL if rule.startswith("+")} - optional:
        server.client.execute_command(*LEAST_ACL, f"-{right[1:]}")
        name = right[1:].replace("|", " ")
        with pytest.raises(ConfigurationError, match=rf"(?i)denies this user: .*\b{name}\b"):
            await Queuety(url, durability=Durability()).__aenter__()
    assert server.client.dbsize() == 0


async def monitored(server, workload):
    """The words of each command that Redis ran, and whether a script ran it."""
    lines = []

    async def listen():
        while b"end-of-workload" not in (line := await monitor.connection.read_response()):
            lines.append(line)

    client = redis.asyncio.Redis.from_url(server.url, protocol=2, socket_timeout=None)
    async with client, client.monitor() as monitor:
        listening = asyncio.create_task(listen())
        await workload()
        server.client.echo("end-of-workload")
        await listening
    for line in lines:
        words = re.findall(rb'"((?:[^"\\]+|\\.)*+)"', line)
        yield b" lua]" in line[:40], [w.decode("unicode_escape").encode("latin-1") for w in words]


@pytest.mark.parametrize("shards", [1, 3])
async def test_scripts_touch_only_the_keys_that_their_call_declared(server, shards, tmp_path):
    async def workload():
        async with harness(
            Queuety(shards=shards, archive=tmp_path.as_uri()), url=server.url, namespace="queuety"
        ) as h:
            await tour(h)

    operations, undeclared, declared, batch = set(), set(), set(), []
    async for in_script, (command, *words) in monitored(server, workload):
        if command == b"EVALSHA":
            count = int(words[1])
            declared = set(words[2 : 2 + count])
            # The start-up check is a script of its own, with one key and no batch.
            calls = words[3 + count :] if count > 1 else []
            batch = [msgspec.msgpack.decode(call, type=Call).operation for call in calls]
            operations.update(batch)
        elif in_script and command != b"SPUBLISH":
            touched = {word for word in words if word.startswith(b"queuety:{")}
            undeclared |= {(command, key, *batch) for key in touched - declared}
    assert undeclared == set()
    modules = linker.read_modules(linker.FOLDER)
    libraries = re.findall(r'use\("(\w+)"\)', "".join(modules.values()))
    existing = modules.keys() - libraries
    unused = existing - operations - {"skip", "withdraw", "relay_effect" if shards == 1 else ""}
    assert not unused, "tour.py must use each operation"
