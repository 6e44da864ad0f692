"""The example project, under real gunicorn and a real worker, on Postgres."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from bench import servers
from queuety_async import Queuety
from queuety_async.worker.settings import DEFAULT_THREADS
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples" / "django_shop"
OF_THE_WORKER = "from pg_stat_activity where application_name = 'worker'"


@pytest.fixture(scope="module")
async def database():
    if not (programs := servers.find_postgres()):
        assert not os.environ.get("QUEUETY_REQUIRE_POSTGRES"), "Postgres is not installed"
        pytest.skip("Postgres is not installed")
    async with servers.postgres(programs) as url:
        with psycopg.connect(url, autocommit=True) as connection:
            parts = urlsplit(url)
            variables = {"PGHOST": parts.hostname, "PGPORT": str(parts.port)}
            variables |= {"PGUSER": parts.username, "PGDATABASE": "postgres"}
            command = [sys.executable, "manage.py", "migrate"]
            subprocess.run(command, cwd=SHOP, env=os.environ | variables, check=True)
            yield variables, lambda sql: connection.execute(sql).fetchall()


@pytest.fixture
def server():
    with RedisServer() as own:
        yield own


@pytest.fixture
def start(spawn, database):
    """Both have children, which only a signal that they can pass on would stop."""
    started = []

    def start(name, *arguments, cwd):
        started.append(spawn(*arguments, env=database[0] | {"PGAPPNAME": name}, cwd=cwd))

    yield start
    for process in started:
        process.send_signal(signal.SIGTERM)
    assert [process.wait(60) for process in started] == [0] * len(started)


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
async def test_the_shop_under_gunicorn(database, server, start, preload, tmp_path):
    ask, address = database[1], f"127.0.0.1:{free_port()}"
    ask("delete from shop_order returning id")
    serving = ("-m", "gunicorn", "shop.wsgi", "-b", address, "-w", 2, "--threads", 3, *preload)
    start("web", *serving, "--no-control-socket", cwd=SHOP)
    app = Queuety(server.url, namespace="shop")
    async with app, httpx.AsyncClient(base_url=f"http://{address}", timeout=30) as client:

        async def is_up():
            try:
                return await client.get("/orders")
            except httpx.ConnectError:
                return False

        async def order(customer, cents=1):
            placed = await client.post("/orders", data={"customer": customer, "cents": cents})
            return placed.status_code

        async def order_in_turn(customer, count):
            return [await order(customer) for _ in range(count)]

        async def all_are_done(count):
            done = "select count(*) from shop_order where receipt_sent"
            await eventually(lambda: ask(done) == [(count,)], 60)

        await eventually(is_up, 60)
        assert await order("ada", 999_999) == 402
        assert await app.list_queues() == []

        placed = await asyncio.gather(*(order_in_turn(f"c{n}", 5) for n in range(20)))
        assert placed == [[201] * 5] * 20
        stats = await app.queue_stats()
        assert (stats.pending, stats.behind) == (20, 80)
        start("worker", SHOP / "manage.py", "queuety", "worker", "--log-level=error", cwd=tmp_path)
        await all_are_done(100)
        balances = ask("select array_agg(balance order by id) from shop_order group by customer")
        assert balances == [([1, 2, 3, 4, 5],)] * 20

        # One for each thread, and one for the async handlers.
        dropped = ask(f"select pg_terminate_backend(pid, 5000) {OF_THE_WORKER}")
        assert 2 <= len(dropped) <= DEFAULT_THREADS + 1
        await asyncio.gather(*(order(f"d{n}") for n in range(30)))
        await all_are_done(130)
        report = f"/reports/{(await client.post('/reports')).json()['id']}"

        async def reported():
            return (await client.get(report)).json()["cents"]

        async def counted():
            stats = await app.handler_stats()
            return sum(each.completed for each in stats) == 261 and stats

        assert await eventually(reported) == 130
        assert [each.failed for each in await eventually(counted)] == [0, 0, 0]
        assert len(ask(f"select pid {OF_THE_WORKER}")) <= DEFAULT_THREADS + 1


@pytest.mark.parametrize(
    "project", [SHOP, Path(__file__).with_name("contract")], ids=["shop", "contract"]
)
def test_a_projects_own_tests_pass_under_pytest_django(spawn, project):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = spawn("-m", "pytest", "-q", "-p", "no:cacheprovider", cwd=project, **options)
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
