"""The debugger's overview, and its list of budgets."""

import asyncio
import time
from collections import Counter, defaultdict
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from queuety_async import Queuety, doctor
from queuety_async.app import settings_of
from queuety_async.web.messages import Reply, Request
from queuety_async.web.rendering import page
from queuety_async.web.routing import Routes

routes = Routes()

_FEW_BUDGETS, _MOST_BUDGETS = 8, 100
_SERVERS_SECONDS = 15
_of_servers = WeakKeyDictionary[Queuety, tuple[float, list[doctor.Finding]]]()


class Search(msgspec.Struct):
    q: str = ""


async def _server_findings(app: Queuety) -> list[doctor.Finding]:
    """Kept for a while, or each open page would make new connections every few seconds."""
    if app not in _of_servers or _of_servers[app][0] < time.monotonic():
        found = await doctor.check_servers(app, settings_of(app).allow_eviction)
        _of_servers[app] = time.monotonic() + _SERVERS_SECONDS, found
    return _of_servers[app][1]


async def _run_counts(app: Queuety) -> dict[str, dict[str, Counter[str]]]:
    """By kind, name and status."""
    machines = defaultdict[str, Counter[str]](Counter)
    for each in await app.machine_counts():
        machines[each.name][each.status] += each.count
    workflows = {name: Counter[str](sizes) for name, sizes in (await app.workflow_counts()).items()}
    return {"machine": dict(machines), "workflow": workflows}


@routes.on("GET", "/")
async def overview(request: Request) -> Reply:
    app = request.app
    reads = {
        "runs": _run_counts(app),
        "queues": app.list_queues(),
        "workers": app.list_workers(),
        "budgets": app.list_budgets(limit=_FEW_BUDGETS),
        "handlers": app.handler_stats(),
        "schedules": app.list_schedules(),
        "findings": _server_findings(app),
    }
    found: dict[str, Any] = dict(zip(reads, await asyncio.gather(*reads.values()), strict=True))
    findings = await doctor.check_work(app, found["queues"], found["workers"]) + found["findings"]
    found["findings"] = [f for result in ("fail", "warn") for f in findings if f.result == result]
    return page(request, "overview.html", **found)


@routes.on("GET", "/budgets")
async def budgets(request: Request) -> Reply:
    text = request.options(Search).q.strip()
    rows = await request.app.list_budgets(search=text, limit=_MOST_BUDGETS + 1)
    return page(request, "budgets.html", rows=rows, text=text, most=_MOST_BUDGETS)
