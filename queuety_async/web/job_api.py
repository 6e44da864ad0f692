"""The JSON routes about jobs, dead letters, queues, budgets, workers and schedules."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from queuety_async import JobInfo, JobNotFound, NotFound
from queuety_async.kernel.partly import Partly
from queuety_async.model import checks
from queuety_async.web.messages import Reply, Request, Strict, as_json
from queuety_async.web.routing import Routes
from queuety_async.web.run_api import paged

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
    asked = asdict(request.json(Enqueue))
    name, arguments = asked.pop("name"), asked.pop("arguments")
    job = request.app.job_named(name)
    if job is None:
        raise NotFound(f"this app declares no job {checks.shown(name)}.")
    options = {option: value for option, value in asked.items() if value is not None}
    (handle,) = await job.with_options(**options).enqueue_many([arguments])
    return as_json({"id": handle.id}, 201)


@routes.on("GET", "/api/jobs")
async def list_jobs(request: Request) -> Any:
    return paged(await request.app.list_jobs(**asdict(request.options(JobListing))))


@routes.on("GET", "/api/jobs/{job_id}")
async def job_status(request: Request, job_id: str) -> JobInfo:
    info = await request.app.job_status(job_id)
    if info is None:
        raise JobNotFound(job_id[:100])
    return info


@routes.on("POST", "/api/jobs/{job_id}/cancel")
async def cancel_job(request: Request, job_id: str) -> None:
    await request.app.cancel_job(job_id)


@routes.on("POST", "/api/jobs/{job_id}/retry")
async def retry_job(request: Request, job_id: str) -> None:
    await request.app.retry_job(job_id)


@routes.on("DELETE", "/api/jobs/{job_id}")
async def purge_job(request: Request, job_id: str) -> None:
    await request.app.purge_job(job_id)


@routes.on("GET", "/api/dead-letters")
async def dead_letters(request: Request) -> Any:
    return paged(await request.app.dead_letters(**asdict(request.options(DeadListing))))


@routes.on("GET", "/api/dead-letters/counts")
async def dead_letter_counts(request: Request) -> Any:
    return {"items": await request.app.dead_letter_counts(**asdict(request.options(DeadFilter)))}


@routes.on("POST", "/api/dead-letters/retry")
async def retry_dead_letters(request: Request) -> Any:
    return {"count": await request.app.retry_dead_letters(**asdict(request.json(DeadFilter)))}


@routes.on("POST", "/api/dead-letters/purge")
async def purge_dead_letters(request: Request) -> Any:
    return {"count": await request.app.purge_dead_letters(**asdict(request.json(Purge)))}


@routes.on("GET", "/api/queues")
async def list_queues(request: Request) -> Any:
    return {"items": await request.app.list_queues()}


@routes.on("GET", "/api/queues/{queue:path}")
async def queue_stats(request: Request, queue: str) -> Any:
    return await request.app.queue_stats(queue)


@routes.on("POST", "/api/queues/{queue:path}/pause")
async def pause_queue(request: Request, queue: str) -> None:
    await request.app.pause_queue(queue)


@routes.on("POST", "/api/queues/{queue:path}/resume")
async def resume_queue(request: Request, queue: str) -> None:
    await request.app.resume_queue(queue)


@routes.on("GET", "/api/budgets")
async def list_budgets(request: Request) -> Any:
    return {"items": await request.app.list_budgets(**asdict(request.options(BudgetListing)))}


@routes.on("POST", "/api/budgets")
async def set_budget(request: Request) -> Any:
    asked = request.json(Limits)
    await request.app.set_budget(**asdict(asked))
    with Partly(done=True):
        return await request.app.budget_usage(group=asked.group, queue=asked.queue)


@routes.on("DELETE", "/api/budgets")
async def delete_budget(request: Request) -> None:
    asked = request.options(Budget)
    await request.app.delete_budget(group=asked.group, queue=asked.queue)


@routes.on("GET", "/api/workers")
async def list_workers(request: Request) -> Any:
    return {"items": await request.app.list_workers()}


@routes.on("GET", "/api/schedules")
async def list_schedules(request: Request) -> Any:
    return {"items": await request.app.list_schedules()}


@routes.on("GET", "/api/handlers")
async def handler_stats(request: Request) -> Any:
    return {"items": await request.app.handler_stats(request.options(Window).minutes)}
