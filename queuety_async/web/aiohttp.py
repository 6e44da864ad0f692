"""Carry the routes, the streams and the app's lifetime over aiohttp."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeAlias

from aiohttp import web

from queuety_async import ConfigurationError, Queuety, Worker
from queuety_async.web import messages, streams
from queuety_async.web.hosting import MAX_BODY, lifetime, load_site

__all__ = ["mount", "setup", "stream"]

Verdict: TypeAlias = bool | web.StreamResponse | None
Authorize: TypeAlias = Callable[[web.Request], Verdict | Awaitable[Verdict]]

_STOPPING = web.AppKey("queuety_stopping", asyncio.Event)


def setup(site: web.Application, app: Queuety, *, worker: bool | Worker = False) -> None:
    """Enter the app for as long as `site` runs. `worker` is True, or `app.worker(...)`."""
    inner = lifetime(app, worker)

    async def run(_: web.Application) -> AsyncIterator[None]:
        async with app, inner:
            yield

    site.cleanup_ctx.append(run)
    _end_streams_on_shutdown(site)


def mount(
    site: web.Application,
    prefix: str,
    app: Queuety,
    *,
    authorize: Authorize,
    max_body: int = MAX_BODY,
) -> None:
    """Serve the HTTP API and the debugger under `prefix`.

    `authorize` sees every request, and returns True, False, or a response to send instead.
    """
    routes, prefix = load_site(authorize, max_body), prefix.rstrip("/")
    if prefix and not prefix.startswith("/"):
        raise ConfigurationError(f"the prefix must start with a slash, as in '/{prefix}'.")

    async def serve(original: web.Request) -> web.StreamResponse:
        path = "/" + original.match_info["path"]
        request = messages.Request(app, original.method, path, original.query, original.headers)
        reply = await routes.serve(request, _body(original), original, web.StreamResponse)
        return reply if isinstance(reply, web.StreamResponse) else await _send(original, reply)

    async def add_slash(original: web.Request) -> web.StreamResponse:
        # The pages' links are relative, and so is this, to hold behind any proxy.
        url = original.rel_url
        query = f"?{url.raw_query_string}" if url.query else ""
        raise web.HTTPTemporaryRedirect(f"./{url.raw_name}/{query}")

    site.router.add_route("*", prefix + "/{path:.*}", serve)
    if prefix:
        site.router.add_get(prefix, add_slash)
    _end_streams_on_shutdown(site)


async def stream(
    app: Queuety, run_id: str, request: web.Request, *, detail: streams.Detail = "names"
) -> web.StreamResponse:
    """As `queuety_async.web.stream`. It returns when the stream is over."""
    start = streams.resume_point(request.headers, request.query)
    return await _send(request, await streams.reply_for_own_route(app, run_id, start, detail))


def _end_streams_on_shutdown(site: web.Application) -> None:
    async def begin(_: web.Application) -> None:
        site[_STOPPING].clear()

    async def end(_: web.Application) -> None:
        site[_STOPPING].set()

    if _STOPPING not in site:
        site[_STOPPING] = asyncio.Event()
        site.on_startup.append(begin)
        site.on_shutdown.append(end)


async def _body(request: web.Request) -> AsyncIterator[bytes]:
    if request.content.at_eof():
        # A middleware or `authorize` has read it, and aiohttp kept it.
        yield await request.read()
    async for part in request.content.iter_any():
        yield part


async def _send(request: web.Request, reply: messages.Reply) -> web.StreamResponse:
    if isinstance(reply.body, bytes):
        return web.Response(body=reply.body, status=reply.status, headers=reply.headers)
    stopping = request.config_dict.get(_STOPPING, asyncio.Event())

    def should_stop() -> bool:
        return stopping.is_set() or request.transport is None or request.transport.is_closing()

    response = web.StreamResponse(headers=reply.headers)
    await response.prepare(request)
    if request.method != "HEAD":
        await streams.pour(reply.body, response.write, should_stop)
    return response
