"""The limits of managed services, each imitated on a local server."""

import asyncio
import contextlib

import pytest

from queuety_async import Queuety
from queuety_async.testing import harness
from tests.faults.tour import tour
from tests.support.servers import Cluster, RedisServer
from tests.support.waiting import eventually

ADMINISTRATION = ["CONFIG", "DEBUG", "MIGRATE", "SAVE", "BGSAVE", "BGREWRITEAOF", "MODULE", "ACL"]
NEVER_NEEDED = ["KEYS", "FUNCTION", "FCALL", "WAIT", "PSUBSCRIBE", "CLIENT", "SELECT", "EVAL"]


async def test_all_operations_run_without_the_commands_that_services_withhold(tmp_path):
    with Cluster(1, without=[*ADMINISTRATION, *NEVER_NEEDED]) as cluster:
        async with harness(Queuety(shards=2, archive=tmp_path.as_uri()), url=cluster.url) as h:
            await tour(h)


async def test_plain_pub_sub_carries_hints_where_the_sharded_kind_is_missing(subject_at):
    with RedisServer(without=["SPUBLISH", "SSUBSCRIBE"]) as server:
        subject = subject_at(server.url)
        async with subject.app as app, app.worker():
            job = await subject.held.enqueue(label="job")
            # Without a hint, it would read again only after its timeout.
            waiting = asyncio.create_task(job.result(timeout=10))
            await eventually(lambda: len(server.client.pubsub_channels()) == 2)
            await eventually(lambda: subject.starts("job"))
            subject.release()
            assert await waiting == 1
            assert server.client.info("commandstats")["cmdstat_publish"]["calls"] >= 2


@contextlib.asynccontextmanager
async def rewriting(server, old, new):
    """The URL of a proxy that replaces some bytes of the replies with as many others."""

    async def carry(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**20):
                writer.write(data.replace(old, new))

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        yield f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"redis_version:7.", b"redis_version:6."),
        (b"redis_version:", b"other_version:"),
        (b"maxmemory_policy:", b"something_else__:"),
        (b"cluster_enabled:", b"something_else_:"),
        (b"cluster_enabled:0", b"cluster_enabled:1"),
    ],
    ids=["older version", "no version", "no policy", "no mode", "hidden cluster"],
)
async def test_what_info_claims_or_omits_does_not_stop_a_server_that_works(
    server, subject_at, old, new
):
    async with rewriting(server, old, new) as url:
        subject = subject_at(url)
        async with subject.app as app:
            assert await subject.ledger.dispatch()
            assert [each.shards for each in await app.server_info()] == [[0]]


async def test_a_cluster_is_recognised_without_info(subject_at, logged):
    with Cluster(1, without=["INFO"]) as cluster:
        async with subject_at(cluster.url).app as app:
            (node,) = await app.server_info()
    assert (len(node.shards), node.info) == (16, {})
    assert logged("eviction_policy_unknown")
