"""Real servers for the routes, on loopback, and a reader of server-sent events."""

import asyncio
import contextlib
import json
import socket
from typing import Any, NamedTuple

import httpx
import uvicorn
from aiohttp import web
from fastapi import FastAPI, Request

import queuety_async.web
import queuety_async.web.aiohttp
from tests.support.waiting import eventually

PREFIX = "/ops/queuety"


@contextlib.asynccontextmanager
async def _asgi(app, listener, prefix, options):
    api = FastAPI(lifespan=queuety_async.web.lifespan(app))

    @api.get("/own/{run_id}")
    async def own(run_id: str, request: Request):
        return await queuety_async.web.stream(app, run_id, request)

    api.mount(prefix, queuety_async.web.create_app(app, **options))
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=5))
    serving = asyncio.create_task(server.serve([listener]))
    await eventually(lambda: server.started)
    try:
        yield
    finally:
        server.should_exit = True
        await serving


@contextlib.asynccontextmanager
async def _aiohttp(app, listener, prefix, options):
    async def own(request):
        return await queuety_async.web.aiohttp.stream(app, request.match_info["id"], request)

    site = web.Application()
    site.router.add_get("/own/{id}", own)
    queuety_async.web.aiohttp.setup(site, app)
    queuety_async.web.aiohttp.mount(site, prefix, app, **options)
    runner = web.AppRunner(site)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        yield
    finally:
        await runner.cleanup()


HOSTS = {"asgi": _asgi, "aiohttp": _aiohttp}


def client_for(url, **options):
    return httpx.AsyncClient(base_url=url, timeout=30, trust_env=False, verify=False, **options)


@contextlib.asynccontextmanager
async def served(host, app, prefix=PREFIX, **options):
    """A client whose base URL is the prefix."""
    options.setdefault("authorize", lambda request: True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}/"
        async with HOSTS[host](app, listener, prefix, options), client_for(url) as client:
            yield client


class Frame(NamedTuple):
    id: str | None
    event: str
    data: Any


async def frames(response):
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        if "data" in fields:
            yield Frame(fields.get("id"), fields["event"], json.loads(fields["data"]))
        fields = {}


async def read_stream(client, url, after=None, until=lambda frame: False):
    """The frames up to the first that meets `until`, after which the connection is dropped."""
    found = []
    headers = {"last-event-id": after} if after else {}
    async with client.stream("GET", url, headers=headers) as response:
        assert response.status_code == 200
        async with contextlib.aclosing(frames(response)) as arriving:
            async for frame in arriving:
                found.append(frame)
                if until(frame):
                    break
    return found
