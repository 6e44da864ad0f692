"""The debugger's lists of runs and of undelivered events, and its finder."""

import asyncio
import contextlib
from collections import Counter
from functools import partial
from typing import Any

from queuety_async import InvalidValue, LimitExceeded, NotFound, Page, Queuety, RunRow, lookups
from queuety_async.kernel.runs import listing
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.enums import RunKind
from queuety_async.web.messages import Reply, Request, redirect
from queuety_async.web.overview import Search
from queuety_async.web.rendering import page
from queuety_async.web.routing import Routes
from queuety_async.web.run_api import Paging
from queuety_async.web.run_summary import with_unwinding
from queuety_async.web.runs import KINDS, Listing, filters_of

routes = Routes()

_MOST_FOUND, _MOST_TYPED = 20, 6
# The index has counts by these, and by no other filter.
_COUNTED = ("name", "state", "version")


async def _choices(app: Queuety, kind: RunKind | None, asked: Listing) -> dict[str, Any]:
    """What the filters can offer, and how many runs each status has."""
    runtime = runtime_of(app)
    kinds, sizes, states = runtime.kinds, Counter[str](), set[str | None]()
    groups = await listing.groups(runtime, lambda each, *_: kind in (None, each.kind))
    named = [group for group in groups if asked.name in (None, group.definition.name)]
    for _, bucket, definition, stored in named:
        own = kinds[definition.kind]
        states.add(place := own.place(definition, bucket.state))
        if asked.state in (None, place) and asked.version in (None, definition.version):
            sizes[own.status(definition, bucket.state, stored)] += bucket.size
    charts = {group.definition.id: group.definition for group in named if group.definition.is_chart}
    states.update(
        each.name for chart in charts.values() for each in chart.states if not each.history
    )
    statuses = (each for own in kinds.values() if kind in (None, own.name) for each in own.statuses)
    indexed = sorted({key for group in named for key in group.definition.index_by})
    return {
        # A chart is counted in one place, though it is in several states.
        "sizes": None if charts and asked.state else sizes,
        "statuses": list(dict.fromkeys(statuses)),
        "names": sorted({group.definition.name for group in groups}),
        "states": sorted(filter(None, states)),
        "versions": sorted({*filter(None, (group.definition.version for group in named))}),
        "typed": ["key_prefix", *(f"where.{key}" for key in indexed[:_MOST_TYPED])],
    }


async def _runs(kind: RunKind | None, request: Request) -> Reply:
    app, asked = request.app, request.options(Listing)
    rows, mistake, wanted = Page[RunRow](), None, filters_of(request)
    wanted["kind"] = kind or asked.kind
    try:
        rows = await with_unwinding(app, await app.list_runs(**wanted))
    except (InvalidValue, LimitExceeded) as error:
        # The form must stay on the page, so that the filter can be corrected.
        mistake = str(error)
    filters = {
        name: value
        for name, value in request.query.items()
        if name.startswith("where.") or (value and name in wanted)
        if name not in ("status", "cursor", "limit")
    }
    choices = await _choices(app, kind, asked)
    if filters.keys() - _COUNTED:
        choices["sizes"] = None
    startable = list(lookups.builders(app, kind)) if kind else []
    values = {"filters": filters, "mistake": mistake, "startable": startable}
    reply = page(request, "runs.html", kind=kind, rows=rows, asked=asked, **values, **choices)
    reply.status = 422 if mistake else 200
    return reply


for _kind in (None, *KINDS):
    routes.on("GET", f"/{_kind or 'run'}s")(partial(_runs, _kind))


@routes.on("GET", "/undelivered")
async def undelivered(request: Request) -> Reply:
    asked = request.options(Paging)
    rows = await request.app.undelivered_events(asked.limit, cursor=asked.cursor)
    return page(request, "undelivered.html", rows=rows, asked=asked)


async def _matches(app: Queuety, field: str, text: str) -> Page[RunRow]:
    """`field` is as in the address of a list. Text that no run could have there finds none."""
    key = field.removeprefix("where.")
    wanted: dict[str, Any] = {field: text} if key == field else {"where": {key: text}}
    with contextlib.suppress(InvalidValue, LimitExceeded):
        return await with_unwinding(app, await app.list_runs(limit=_MOST_FOUND, **wanted))
    return Page()


@routes.on("GET", "/find")
async def find(request: Request) -> Reply:
    """Go to what has this id, or list the runs that have it as a key or an indexed value."""
    app, text = request.app, request.options(Search).q.strip()
    if not text:
        return redirect("./")
    with contextlib.suppress(NotFound):
        return redirect(f"{(await app.get_run(text).definition()).kind}s/{text}")
    if await app.job_status(text):
        return redirect(f"jobs/{text}")
    in_use = await listing.definitions_in_use(runtime_of(app))
    indexed = sorted({key for each in in_use for key in each.index_by})
    searches = [("key", text), *((f"where.{key}", text) for key in indexed), ("key_prefix", text)]
    key, equals, value = (part.strip() for part in text.partition("="))
    if equals and key in indexed:
        searches.insert(0, (f"where.{key}", value))
    pages = await asyncio.gather(*(_matches(app, *each) for each in searches))
    pages[-1] = Page((row for row in pages[-1] if row.idempotency_key != text), pages[-1].cursor)
    found = [(*search, rows) for search, rows in zip(searches, pages, strict=True) if rows]
    return page(request, "find.html", text=text, found=found, indexed=indexed)
