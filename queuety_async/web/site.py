"""The one door to every route: authorize, refuse cross-site writes, read the body, dispatch."""

import inspect
from collections.abc import AsyncIterable, Callable
from typing import Any, TypeVar

import anyio

from queuety_async import ConfigurationError
from queuety_async.model import checks
from queuety_async.web import (
    job_api,
    job_pages,
    outage,
    overview,
    problems,
    rendering,
    routing,
    run_api,
    run_lists,
    run_page,
)
from queuety_async.web.messages import HttpError, Reply, Request, to_reply

Native = TypeVar("Native")

_PAGES = (overview, run_lists, run_page, job_pages, outage, rendering)
ROUTES = [route for module in (run_api, job_api, *_PAGES) for route in module.routes]
_CROSS_SITE = (
    "a page of another origin cannot write here. If this is the debugger behind a proxy, use "
    "HTTPS or have the proxy pass on the Host header."
)
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
    # How the pages tell these replies from a login's or a proxy's.
    "queuety": "1",
}


class Site:
    def __init__(self, authorize: Callable[[Any], Any], max_body: int) -> None:
        if not callable(authorize):
            raise ConfigurationError(
                "authorize must be a function that takes the request and returns True to allow "
                f"it, not {checks.shown(authorize)}. These routes can read and change every run."
            )
        self._authorize = authorize
        self._max_body = checks.count(max_body, "max_body", ConfigurationError)

    async def serve(
        self, request: Request, body: AsyncIterable[bytes], original: Any, response: type[Native]
    ) -> Reply | Native:
        """`authorize` sees the framework's `original` request, and may give its own `response`."""
        verdict = await self._ask(original)
        if isinstance(verdict, response):
            return verdict
        if verdict and verdict is not True:
            raise ConfigurationError(
                f"authorize returned {type(verdict).__name__}; return True, False or a response."
            )
        try:
            if not verdict:
                raise HttpError(403, "forbidden", "this request is not authorized.")
            reply = await self._dispatch(request, body)
        except problems.EXPECTED as error:
            # A refused visitor could not load a page's style sheet.
            as_page = verdict and not request.path.startswith("/api/")
            reply = rendering.error_page(request, error) if as_page else problems.as_reply(error)
            reply.headers |= error.headers if isinstance(error, HttpError) else {}
        reply.headers = _HEADERS | reply.headers
        return reply

    async def _ask(self, original: Any) -> Any:
        if inspect.iscoroutinefunction(self._authorize):
            return await self._authorize(original)
        verdict = await anyio.to_thread.run_sync(self._authorize, original)
        return await verdict if inspect.isawaitable(verdict) else verdict

    async def _dispatch(self, request: Request, body: AsyncIterable[bytes]) -> Reply:
        endpoint, fields = routing.find(ROUTES, request.method, request.path)
        if request.method not in ("GET", "HEAD"):
            if _is_cross_site(request):
                raise HttpError(403, "cross_site", _CROSS_SITE)
            request.body = await self._read(request, body)
        answer = endpoint(request, **fields)
        is_page = not request.path.startswith("/api/")
        return to_reply(await (outage.unless_away(request.app, answer) if is_page else answer))

    async def _read(self, request: Request, parts: AsyncIterable[bytes]) -> bytes:
        body = bytearray()
        async for part in parts:
            body += part
            if len(body) > self._max_body:
                message = f"the body is larger than the limit of {self._max_body:,} bytes."
                raise HttpError(413, "too_large", message)
        media_type = request.headers.get("content-type", "application/json").partition(";")[0]
        if body and media_type.strip().lower() != "application/json":
            raise HttpError(415, "not_json", "send the body with Content-Type: application/json.")
        return bytes(body)


def _is_cross_site(request: Request) -> bool:
    """Browsers set these headers and pages cannot. Other clients carry no ambient cookies."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
