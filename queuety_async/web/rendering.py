"""Fill templates, which escape everything, and serve the files that pages use.

Links are relative to the page, so no prefix, proxy or Host header has to be known or trusted.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from queuety_async import NotFound
from queuety_async.web import formats, problems
from queuety_async.web.messages import Reply, Request
from queuety_async.web.routing import Routes

routes = Routes()

_STATIC = {
    "debugger.css": "text/css; charset=utf-8",
    "run.css": "text/css; charset=utf-8",
    **dict.fromkeys(
        ("debugger.js", "live.js", "calls.js", "run.js"), "text/javascript; charset=utf-8"
    ),
    "icon.svg": "image/svg+xml",
}
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


@cache
def _content(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()


@cache
def _static_path(name: str) -> str:
    return f"static/{name}?v={hashlib.sha256(_content(name)).hexdigest()[:10]}"


def _query(**fields: Any) -> str:
    return "?" + urlencode({name: value for name, value in fields.items() if value is not None})


def _unless_whole(cut: Callable[[Any, int | None], Markup]) -> Callable[..., Markup]:
    """With `?whole=1`, a page cuts no value."""

    @jinja2.pass_context
    def apply(context: Context, value: Any, longest: int = formats.LONGEST) -> Markup:
        return cut(value, None if context["whole"] else longest)

    return apply


_templates.filters |= formats.FILTERS | {
    "json": _unless_whole(formats.json),
    "clipped": _unless_whole(formats.clipped),
    "segment": lambda text: quote(text, safe=""),
}
_templates.globals |= {"static": _static_path, "query": _query}


def page(request: Request, template: str, /, **values: Any) -> Reply:
    root = "../" * (request.path.count("/") - 1) or "./"
    values |= {"section": request.path.split("/")[1], "whole": "whole" in request.query}
    html = _templates.get_template(template).render(root=root, **values)
    headers = {"content-type": "text/html; charset=utf-8"}
    return Reply(html.encode(errors="backslashreplace"), headers=headers)


def error_page(request: Request, error: Exception) -> Reply:
    status, body = problems.describe(error)
    reply = page(request, "error.html", status=status, **body)
    reply.status = status
    return reply


@routes.on("GET", "/static/{name}")
async def static(request: Request, name: str) -> Reply:
    if name not in _STATIC:
        raise NotFound(f"there is no file {name[:100]!r}.")
    headers = {"content-type": _STATIC[name], "cache-control": "private, max-age=31536000"}
    return Reply(_content(name), headers=headers)
