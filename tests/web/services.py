"""Fixtures that run a web example as a process of a real server."""

import contextlib
import os
import signal
import subprocess

import httpx
import pytest

from queuety_async import Queuety
from tests.conftest import ROOT
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import eventually
from tests.web.hosts import client_for


@pytest.fixture
def redis():
    """The examples use the default namespace, so each test has a server of its own."""
    with RedisServer() as started:
        yield started


@pytest.fixture
async def observer(redis):
    async with Queuety(redis.url) as app:
        yield app


@pytest.fixture
async def service(spawn, redis, tmp_path):
    port, log, started = free_port(), tmp_path / "server.log", []

    class Service:
        client = client_for(f"http://127.0.0.1:{port}")

        async def start(self, *arguments, cwd=ROOT, **more):
            env = more | {
                "QUEUETY_REDIS_URL": redis.url,
                "DEBUGGER_PASSWORD": "p",
                "APPROVER_TOKEN": "t",
            }
            env.setdefault("CHAT_MODEL", "")
            with log.open("a") as output:
                streams = {"stdout": output, "stderr": subprocess.STDOUT}
                started.append(
                    spawn(*arguments, port, env=env, cwd=cwd, start_new_session=True, **streams)
                )
            await eventually(self.answers, timeout=60)

        async def start_chat(self, *flags, **env):
            target = "examples.fastapi_chat.main:api"
            await self.start("-m", "uvicorn", target, *flags, "--port", **env)

        async def answers(self):
            assert started[-1].poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return await self.client.get("/")

        async def stop(self):
            started[-1].terminate()
            await eventually(lambda: started[-1].poll() is not None, timeout=60)
            assert started[-1].returncode in (0, -signal.SIGTERM)
            assert not {"Traceback", "ERROR:"} & set(log.read_text().split()), log.read_text()

        async def create(self, path, **body):
            return f"{path}/{(await self.client.post(path, json=body)).json()['id']}"

    async with Service.client:
        yield Service()
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
