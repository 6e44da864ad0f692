import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from queuety_async import Queuety
from queuety_async.store import linker
from queuety_async.testing import harness
from tests.support.servers import RedisServer, suite_server

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def check_invariants_at_every_save():
    modules, saving = linker.read_modules(linker.FOLDER), "function saving.save(run)"
    modules["invariants"] = (ROOT / "tests" / "support" / "invariants.lua").read_text()
    assert saving in modules["saving"]
    checked = f'{saving} use("invariants")(run, runs.row(run))'
    modules["saving"] = modules["saving"].replace(saving, checked)
    body = linker.link(modules, (linker.FOLDER / "main.lua").read_text())
    linker._body = lambda: body
    linker.script.cache_clear()


@pytest.fixture
def lua(server):
    """Run Lua that can `use` any module which needs no batch."""
    return lambda code: server.client.eval(linker.link(linker.read_modules(linker.FOLDER), code), 0)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server():
    with suite_server() as started:
        yield started


@pytest.fixture(scope="session")
def lone_server():
    """One node whatever the suite's topology, for a proxy to stand in front of."""
    with RedisServer() as started:
        yield started


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture
async def app(server, namespace):
    """An entered app with no worker."""
    async with Queuety(server.url, namespace=namespace) as entered:
        yield entered


@pytest.fixture
async def live(app):
    """An app whose worker runs by itself, on the real clock."""
    async with app.worker(grace=0):
        yield app


@pytest.fixture
async def stranger(server, namespace):
    """Another app on the same data, which has none of the test's code."""
    async with Queuety(server.url, namespace=namespace) as other:
        yield other


@pytest.fixture
async def h(server, namespace):
    """A harness on the suite's server. Its app is `h.app`."""
    async with harness(Queuety(), url=server.url, namespace=namespace) as tools:
        yield tools


@pytest.fixture
def spawn(server, namespace):
    """Start `python <arguments>` with the test's Redis and namespace in its environment."""
    started = []

    def start(*arguments, env=None, **options):
        variables = os.environ | {
            "PYTHONPATH": str(ROOT),
            "QUEUETY_REDIS_URL": server.url,
            "TEST_NAMESPACE": namespace,
        }
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, env=variables | (env or {}), **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
