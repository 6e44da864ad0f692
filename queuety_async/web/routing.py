"""Tables of routes, in Starlette's path syntax, that belong to no framework."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
from starlette.routing import compile_path

from queuety_async.web.messages import Endpoint, HttpError, Request


class Route(NamedTuple):
    method: str
    path: str
    pattern: re.Pattern[str]
    endpoint: Endpoint


class Routes(list[Route]):
    def on(self, method: str, path: str) -> Callable[[Endpoint], Endpoint]:
        """The endpoint gets the request and the path's fields. See `to_reply` for its result."""

        def add(endpoint: Endpoint) -> Endpoint:
            self.append(Route(method, path, compile_path(path)[0], endpoint))
            return endpoint

        return add

    def forward(
        self, method: str, path: str, call: Endpoint, shape: type[msgspec.Struct] | None = None
    ) -> None:
        """Route to a method of the app. It gets the path's fields, and then those of `shape`."""

        @self.on(method, path)
        async def endpoint(request: Request, **fields: str) -> Any:
            arguments = request.arguments(shape) if shape else {}
            return await call(request.app, *fields.values(), **arguments)


def find(routes: Iterable[Route], method: str, path: str) -> tuple[Endpoint, dict[str, str]]:
    allowed = set()
    for route in routes:
        if match := route.pattern.fullmatch(path):
            if route.method == ("GET" if method == "HEAD" else method):
                return route.endpoint, match.groupdict()
            allowed.add(route.method)
    if allowed:
        listed = ", ".join(sorted(allowed))
        message = f"this path takes {listed}, not {method}."
        raise HttpError(405, "method_not_allowed", message, {"allow": listed})
    raise HttpError(404, "not_found", f"nothing is served at {path[:200]!r}.")
