"""The servers and workers of a run, and the faults that each set-up can suffer."""

import asyncio
import contextlib
import json
import signal
import subprocess
import tempfile
from pathlib import Path

from redis.crc import key_slot

from queuety_async.store.embedded.server import find_server
from queuety_async.store.keys import Keys
from tests.chaos.errands import Notes
from tests.chaos.workers import Log, Worker
from tests.support.proxy import Proxy
from tests.support.s3 import S3Server
from tests.support.servers import Cluster, RedisServer, Sentinels, wait_until

_DURABLE = {"appendonly": "yes", "appendfsync": "always", "auto_aof_rewrite_min_size": "16mb"}


class Deployment(contextlib.AsyncExitStack):
    """`faults` gives the weight of each method, here or in `Drills`, that causes one.

    The first worker is replaced only by the first fault, so that its memory can be followed.
    """

    shards, replicas = 2, 0

    def __init__(self, chance, worker_count, log, sabotage):
        super().__init__()
        self.chance = chance
        self.faults = {"deploy": 1, "kill_worker": 6, "freeze_worker": 6, "cut_connections": 6}
        self.faults |= dict.fromkeys(
            ("stuck_thread", "blocked_loop", "busy_in_c", "asleep_in_c"), 1
        )
        self.faults |= {"compute": 2, "kill_archive": 2, "cut_a_step": 6}
        self.workers, self._started = [], []
        self._worker_count, self._log, self._sabotage = worker_count, log, sabotage

    async def start(self):
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="queuety-chaos-"))
        self._log = self._log or self.enter_context(tempfile.NamedTemporaryFile("a"))  # noqa: SIM115
        self.notes, self.log = Notes(self._folder), Log(self._log.name)
        self.s3 = self.enter_context(S3Server())
        await self.start_servers()
        self.callback(self.kill_workers)
        self.workers += [self.start_worker(place, 1) for place in range(self._worker_count)]

    @property
    def load_arguments(self):
        return self.url, self.shards, self.replicas, self._folder, self.s3.port

    def start_worker(self, place, version):
        variables = {
            "CHAOS_LOAD": json.dumps([*self.load_arguments, version]),
            "CHAOS_SABOTAGE": self._sabotage or "",
        }
        self._started.append(Worker(place, variables, self._log))
        return self._started[-1]

    def serving_workers(self):
        return [worker for worker in self._started if not worker.is_leaving]

    def kill_workers(self):
        for worker in self._started:
            worker.kill()

    def keys(self):
        """All but empty outboxes, which stay so that the ids of their entries keep rising."""
        return {
            key.decode()
            for node in self.nodes
            for key in node.client.scan_iter()
            if not key.endswith(b"}:outbox") or node.client.xlen(key)
        }

    async def cut_connections(self):
        for node in self.nodes:
            node.client.client_kill_filter(_type=self.chance.choice(["normal", "pubsub"]))

    async def kill_archive(self):
        self.s3.kill()
        await asyncio.sleep(self.chance.uniform(0, 1.5))
        await asyncio.to_thread(self.s3.start)

    async def kill_redis(self):
        node = self.chance.choice(self.nodes)
        node.kill()
        logs = Path(node.folder.name).glob("appendonlydir/*.incr.aof")
        if newest := max(logs, key=lambda log: int(log.suffixes[-3][1:]), default=None):
            # As docs/guarantees.md asks of an operator. Valkey 9's tool cannot take the manifest.
            fix = ["redis-check-aof", "--fix", newest]
            options = {"executable": find_server(), "input": b"y\n", "capture_output": True}
            await asyncio.to_thread(subprocess.run, fix, check=True, **options)
        await asyncio.to_thread(node.start)


class Standalone(Deployment):
    async def start_servers(self):
        self.nodes = [self.enter_context(RedisServer(**_DURABLE))]
        self.proxy = await self.enter_async_context(Proxy(self.nodes[0]))
        self.url = self.proxy.url
        self.faults |= {"lose_replies": 8, "kill_redis": 3, "delay_network": 4, "cap_bandwidth": 4}

    async def cut_connections(self):
        self.proxy.reset()

    async def lose_replies(self):
        self.proxy.replies_to_lose = self.chance.randint(1, 20)
        while self.proxy.replies_to_lose:
            await asyncio.sleep(0.01)


class WithSentinel(Deployment):
    replicas = 1

    async def start_servers(self):
        # A sentinel may take a second to reach a new primary. With less patience than that, it
        # fails over again, to a node that has yet to sync and so is beyond `Durability`.
        self.servers = self.enter_context(Sentinels(down_after_ms=2500, count=3))
        self.nodes, self.url = self.servers.nodes, self.servers.url
        self.faults |= {"fail_over": 2, "freeze_sentinel": 1, "fail_over_with_frozen_sentinel": 2}
        for sentinel in self.servers.sentinels:
            # One that thaws takes no part in failovers for 30 s, and two such would stop them.
            sentinel.client.execute_command("SENTINEL", "DEBUG", "TILT-PERIOD", 500)

    @contextlib.asynccontextmanager
    async def frozen(self, sentinel):
        sentinel.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            sentinel.process.send_signal(signal.SIGCONT)
        await asyncio.to_thread(wait_until, lambda: not sentinel.client.info()["sentinel_tilt"])

    async def kill_redis(self):
        await self.fail_over()

    async def fail_over(self):
        old = await asyncio.to_thread(self.servers.replace_primary, kill=True)
        await asyncio.to_thread(self.servers.rejoin, old)


class OnCluster(Deployment):
    shards = 4

    async def start_servers(self):
        self.cluster = self.enter_context(Cluster(**_DURABLE))
        self.nodes, self.url = self.cluster.nodes, self.cluster.url
        self.faults |= {"migrate_slot": 8, "kill_redis": 2}

    async def kill_redis(self):
        await super().kill_redis()
        await asyncio.to_thread(self.cluster.wait_until_up)

    async def migrate_slot(self):
        prefix = Keys("queuety", self.chance.randrange(self.shards)).prefix
        for _ in self.cluster.migrate(key_slot(prefix.encode())):
            await asyncio.sleep(0.01)


DEPLOYMENTS = {"standalone": Standalone, "sentinel": WithSentinel, "cluster": OnCluster}
