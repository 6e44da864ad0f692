"""Serve the web app to whoever has the token."""

import secrets
import signal
import socket

import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from queuety_async.app import Queuety
from queuety_async.web import create_app

_CLOSING_SECONDS = 3


async def serve(app: Queuety, listener: socket.socket, token: str) -> None:
    # Browsers share cookies between the ports of a host.
    cookie = f"queuety_{listener.getsockname()[1]}"

    def matches(offered: str) -> bool:
        return secrets.compare_digest(offered.encode(errors="replace"), token.encode())

    async def authorize(request: Request) -> bool | Response:
        if matches(request.query_params.get("token", "")):
            # The token moves to a cookie, and so out of the address bar.
            reply = RedirectResponse(request.url.remove_query_params("token"), 303)
            # A strict cookie would be withheld after a click on another site's page.
            reply.set_cookie(cookie, token, httponly=True, samesite="lax")
            return reply
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if matches(bearer) or matches(request.cookies.get(cookie, "")):
            return True
        advice = "Open the link that `queuety dashboard` printed; it holds the token.\n"
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})

    config = uvicorn.Config(
        create_app(app, authorize=authorize),
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    server = uvicorn.Server(config)
    # Once it has stopped, uvicorn raises the signal again, which must not cut the app's exit short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    await server.serve([listener])
