"""Carry the routes, the streams and the app's lifetime over ASGI."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

import anyio
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from queuety_async import Queuety, Worker
from queuety_async.web import messages, stopping, streams
from queuety_async.web.hosting import MAX_BODY, lifetime, load_site

Verdict: TypeAlias = bool | Response | None
Authorize: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def lifespan(
    app: Queuety, *, worker: bool | Worker = False
) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    """For `FastAPI(lifespan=...)`. `worker` is True, or one made by `app.worker(...)`."""
    inner = lifetime(app, worker)

    @contextlib.asynccontextmanager
    async def run(_: Any) -> AsyncIterator[None]:
        with stopping.graceful():
            async with app, inner:
                yield

    return run


def create_app(app: Queuety, *, authorize: Authorize, max_body: int = MAX_BODY) -> Starlette:
    """The HTTP API and the debugger. Mounted, it needs `lifespan` on its host; alone, it has one.

    `authorize` sees every request, and returns True, False, or a response to send instead.
    """
    site = load_site(authorize, max_body)

    async def serve(original: Request) -> Response:
        path = "/" + original.path_params["path"]
        request = messages.Request(
            app, original.method, path, original.query_params, original.headers
        )
        try:
            reply = await site.serve(request, original.stream(), original, Response)
        except ClientDisconnect:
            return Response(status_code=400)
        return reply if isinstance(reply, Response) else _response(reply)

    route = Route("/{path:path}", serve, methods=_METHODS)
    return Starlette(routes=[route], lifespan=lifespan(app))


async def stream(
    app: Queuety, run_id: str, request: Request, *, detail: streams.Detail = "names"
) -> Response:
    """Answer a request of your own route with a machine's or workflow's server-sent events.

    It sends chunks and state names. `detail="events"` sends the timeline in place of the names,
    with payloads and tracebacks, and `"state"` adds the state before and after each event.
    """
    start = streams.resume_point(request.headers, request.query_params)
    return _response(await streams.reply_for_own_route(app, run_id, start, detail))


def _response(reply: messages.Reply) -> Response:
    if isinstance(reply.body, bytes):
        return Response(reply.body, reply.status, reply.headers)
    return _EventStream(reply.body, reply.headers)


class _EventStream(StreamingResponse):
    def __init__(self, frames: AsyncGenerator[bytes], headers: dict[str, str]) -> None:
        super().__init__(frames, headers=headers)
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(frame: bytes) -> None:
            await send({"type": "http.response.body", "body": frame, "more_body": bool(frame)})

        async def until_disconnect() -> None:
            await self.listen_for_disconnect(receive)
            tasks.cancel_scope.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] != "HEAD":
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(until_disconnect)
                await streams.pour(self._frames, write, stopping.watch())
                tasks.cancel_scope.cancel()
        with contextlib.suppress(OSError):
            await write(b"")
        if self.background:
            await self.background()
