"""The debugger's pages of queued work, of one job, and of dead letters."""

import asyncio
import contextlib
from typing import Any

from queuety_async import InvalidValue, JobInfo, Queuety, RunNotFound, RunStatus
from queuety_async.jobs import listing
from queuety_async.jobs.filters import JobFilter
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model import checks, limits
from queuety_async.web.job_api import DeadFilter, DeadListing, JobListing
from queuety_async.web.messages import Reply, Request
from queuety_async.web.rendering import page
from queuety_async.web.routing import Routes

routes = Routes()

# Grouping reads every dead letter, so beyond this many it waits to be asked.
_MOST_GROUPED = 10_000


class WorkListing(JobListing):
    budget: str | None = None


class DeadPage(DeadListing):
    grouped: bool = False


async def _described(app: Queuety, work: JobInfo | listing.RunWork) -> JobInfo | RunStatus | None:
    if isinstance(work, JobInfo):
        return work
    with contextlib.suppress(RunNotFound):
        return await app.get_run(work.run_id).status(keys=[])
    return None


@routes.on("GET", "/jobs")
async def jobs(request: Request) -> Reply:
    """With the actions and steps among them, since a queue's counts include those."""
    app, asked = request.app, request.options(WorkListing)
    place = listing.checked_status(asked.status)
    if place == "buried":
        raise InvalidValue("dead letters have a page of their own.")
    wanted = JobFilter(runtime_of(app), asked.queue, asked.handler, with_runs=True)
    limit = checks.count(asked.limit, "limit", most=limits.PAGE)
    budget = asked.budget and checks.key(asked.budget, "the budget")
    found, queues, workers = await asyncio.gather(
        listing.work(wanted, place, limit, asked.cursor, budget),
        app.list_queues(),
        app.list_workers(),
    )
    rows = [*filter(None, await asyncio.gather(*(_described(app, each) for each in found)))]
    values = {"found": found, "queues": queues, "workers": workers}
    return page(request, "jobs.html", rows=rows, asked=asked, **values)


@routes.on("GET", "/jobs/{job_id}")
async def job(request: Request, job_id: str) -> Reply:
    app = request.app
    found, workers = await asyncio.gather(app.get_job(job_id).info(), app.list_workers())
    return page(request, "job.html", job=found, workers=workers)


@routes.on("GET", "/dead-letters")
async def dead_letters(request: Request) -> Reply:
    app, asked = request.app, request.options(DeadPage)
    filters = {name: getattr(asked, name) for name in DeadFilter.__struct_fields__}
    rows = await app.dead_letters(**filters, limit=asked.limit, cursor=asked.cursor)
    newest = await app.dead_letters(**filters, limit=1) if asked.cursor else rows
    # The counts and the buttons end with this one, and so spare whatever gives up later.
    shown: dict[str, Any] = filters | {"until": newest[0].updated_at if newest else None}
    queues, groups = await app.list_queues(), None
    total = sum(each.dead for each in queues if asked.queue in (None, each.queue))
    if total <= _MOST_GROUPED or asked.grouped or asked.handler or asked.error_class or asked.until:
        groups = await app.dead_letter_counts(**shown) if newest else []
        total = sum(each.count for each in groups)
    values = {"filters": filters, "shown": shown, "total": total, "groups": groups}
    return page(request, "dead_letters.html", rows=rows, asked=asked, queues=queues, **values)
