"""Real Redis servers on loopback, started and stopped by the tests."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from queuety_async.store.embedded import find_server


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(redis.ConnectionError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.01)


class RedisServer:
    """Settings are keyword arguments, with _ for -. It can be killed and started again."""

    def __init__(self, **settings):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = tempfile.TemporaryDirectory(prefix="queuety-test-")
        self.settings = {"port": self.port, "bind": "127.0.0.1", "save": ""} | settings
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self.process = None

    def start(self):
        flags = [w for k, v in self.settings.items() for w in ("--" + k.replace("_", "-"), str(v))]
        self.process = subprocess.Popen(
            [find_server(), *flags], cwd=self.folder.name, stdout=subprocess.DEVNULL
        )
        wait_until(self.client.ping)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        self.folder.cleanup()


@contextlib.contextmanager
def one_node_cluster():
    with RedisServer(cluster_enabled="yes", cluster_port=free_port()) as server:
        server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "ok" in str(server.client.execute_command("CLUSTER INFO"))[:30])
        server.url = server.url.replace("redis://", "redis+cluster://")
        yield server


TOPOLOGIES = {"standalone": RedisServer, "one-node-cluster": one_node_cluster}


def suite_server():
    """The server that $QUEUETY_TEST_TOPOLOGY asks for."""
    return TOPOLOGIES[os.environ.get("QUEUETY_TEST_TOPOLOGY", "standalone")]()
