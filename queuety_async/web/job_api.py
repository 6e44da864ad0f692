"""The JSON routes about jobs, dead letters, queues, budgets, workers and schedules."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from queuety_async import JobInfo, Queuety, lookups
from queuety_async.kernel.partly import Partly
from queuety_async.web.messages import Reply, Request, Strict, as_json
from queuety_async.web.routing import Routes

routes = Routes()


class Enqueue(Strict):
    name: str
    arguments: dict[str, Any] = msgspec.field(default_factory=dict)
    queue: str | None = None
    priority: str | int | None = None
    delay: float | None = None
    unique: str | bool | None = None


class OfQueue(Strict):
    queue: str | None = None


class JobListing(OfQueue):
    status: str = "pending"
    handler: str | None = None
    limit: int = 50
    cursor: str | None = None


class DeadFilter(OfQueue):
    handler: str | None = None
    error_class: str | None = None
    until: datetime | None = None


class DeadListing(DeadFilter):
    limit: int = 50
    cursor: str | None = None


class Purge(DeadFilter):
    older_than: float = 0


class Budget(OfQueue):
    group: str | None = None


class Limits(Budget):
    concurrency: int | UnsetType | None = UNSET
    max_cost_units: int | UnsetType | None = UNSET
    rate: float | UnsetType | None = UNSET
    per: float | UnsetType | None = UNSET
    burst: float | UnsetType | None = UNSET


class BudgetListing(msgspec.Struct):
    search: str = ""
    limit: int = 1000


class Window(msgspec.Struct):
    minutes: int = 60


@routes.on("POST", "/api/jobs")
async def enqueue(request: Request) -> Reply:
    options = request.arguments(Enqueue)
    name, arguments = options.pop("name"), options.pop("arguments")
    handle = await lookups.job(request.app, name, options).enqueue(**arguments)
    return as_json({"id": handle.id}, 201)


@routes.on("GET", "/api/jobs/{job_id}")
async def job_status(request: Request, job_id: str) -> JobInfo:
    return await request.app.get_job(job_id).info()


@routes.on("POST", "/api/dead-letters/retry")
async def retry_dead_letters(request: Request) -> Any:
    return {"count": await request.app.retry_dead_letters(**request.arguments(DeadFilter))}


@routes.on("POST", "/api/dead-letters/purge")
async def purge_dead_letters(request: Request) -> Any:
    return {"count": await request.app.purge_dead_letters(**request.arguments(Purge))}


@routes.on("POST", "/api/budgets")
async def set_budget(request: Request) -> Any:
    asked = request.arguments(Limits)
    await request.app.set_budget(**asked)
    with Partly(done=True):
        return await request.app.budget_usage(group=asked["group"], queue=asked["queue"])


routes.forward("GET", "/api/jobs", Queuety.list_jobs, JobListing)
routes.forward("POST", "/api/jobs/{job_id}/cancel", Queuety.cancel_job)
routes.forward("POST", "/api/jobs/{job_id}/retry", Queuety.retry_job)
routes.forward("DELETE", "/api/jobs/{job_id}", Queuety.purge_job)
routes.forward("GET", "/api/dead-letters", Queuety.dead_letters, DeadListing)
routes.forward("GET", "/api/dead-letters/counts", Queuety.dead_letter_counts, DeadFilter)
routes.forward("GET", "/api/queues", Queuety.list_queues)
routes.forward("GET", "/api/queues/{queue:path}", Queuety.queue_stats)
routes.forward("POST", "/api/queues/{queue:path}/pause", Queuety.pause_queue)
routes.forward("POST", "/api/queues/{queue:path}/resume", Queuety.resume_queue)
routes.forward("GET", "/api/budgets", Queuety.list_budgets, BudgetListing)
routes.forward("DELETE", "/api/budgets", Queuety.delete_budget, Budget)
routes.forward("GET", "/api/workers", Queuety.list_workers)
routes.forward("GET", "/api/schedules", Queuety.list_schedules)
routes.forward("GET", "/api/handlers", Queuety.handler_stats, Window)
