"""Tell a page's reader within seconds that Redis is away. The calls themselves try much longer."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from queuety_async import ConfigurationError, Queuety, StoreError
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.logs import log
from queuety_async.web.messages import HttpError, Request
from queuety_async.web.routing import Routes

Result = TypeVar("Result")

routes = Routes()

_SLOW_SECONDS, _SILENT_SECONDS = 0.25, 1.75


def _ping(app: Queuety) -> Awaitable[object]:
    return asyncio.gather(*(s.field("meta", "layout") for s in runtime_of(app).store.shards))


async def _is_answering(app: Queuety) -> bool:
    try:
        await asyncio.wait_for(_ping(app), _SILENT_SECONDS)
    except (TimeoutError, StoreError):
        return False
    return True


async def unless_away(app: Queuety, page: Awaitable[Result]) -> Result:
    """A page may take as long as it needs while Redis goes on answering."""
    making = asyncio.ensure_future(page)
    try:
        while not (await asyncio.wait([making], timeout=_SLOW_SECONDS))[0]:
            if not await _is_answering(app) and not making.done():
                raise HttpError(503, "store_unavailable", "Redis is not answering.")
        return making.result()
    except ConfigurationError as error:
        raise HttpError(503, "not_configured", str(error)) from None
    except StoreError as error:
        if runtime_of(app).store.archive.is_set and await _is_answering(app):
            log.warning("request_failed", error=str(error))
            raise HttpError(503, "archive_unavailable", "The archive cannot be read.") from None
        raise
    finally:
        making.cancel()


@routes.on("GET", "/pulse")
async def pulse(request: Request) -> None:
    """For a page that is not being fetched again, and still has to know."""
    await _ping(request.app)
