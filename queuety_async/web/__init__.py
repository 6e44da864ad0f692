"""Embed the app in a web server, and serve its HTTP API and debugger. Needs the `web` extra.

These names are for FastAPI, Starlette and other ASGI hosts; see `queuety_async.web.aiohttp` too.
"""

from queuety_async.web.asgi import create_app, lifespan, stream

__all__ = ["create_app", "lifespan", "stream"]
