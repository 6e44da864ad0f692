"""Read stored jobs, and present them."""

import msgspec

from queuety_async.kernel.runs import stalls
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec
from queuety_async.model.enums import JobStatus, Priority
from queuety_async.model.errors import JobNotFound
from queuety_async.model.job_records import JobInfo
from queuety_async.model.records import moment
from queuety_async.store.operations import index, jobs
from queuety_async.store.operations.job_lists import DAMAGED
from queuety_async.store.operations.jobs import Detail, Spec, StoredJob
from queuety_async.store.operations.runs import PlacedTask
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import lane_of

_WAITING = ("pending", "delayed", "parked", "behind")
_EXPIRED = {"message": "it expired before it could start", "class": "Expired", "trace": ""}


def shard_of(runtime: Runtime, job_id: str) -> Shard:
    shard = runtime.store.shard_of(job_id)
    if shard is None:
        raise JobNotFound(job_id[:100])
    return shard


async def read(shard: Shard, job_id: str, watch: bool = False) -> StoredJob:
    stored = await jobs.read(shard, job_id, watch)
    if stored is None:
        raise JobNotFound(job_id)
    return stored


def spec_of(stored: StoredJob) -> tuple[int, Spec]:
    """When the job was made, and its spec. A damaged one can still be listed and purged."""
    try:
        entry, spec = jobs.read_spec(stored.spec)
        return int(entry.partition("-")[0]), spec
    except ValueError:
        queue = stored.lane.queue
        return stored.updated_ms, Spec(DAMAGED, queue, Priority.NORMAL, msgspec.Raw(b"{}"))


def detail_of(stored: StoredJob) -> Detail:
    return jobs.read_detail(stored.detail) if stored.detail else Detail()


def status_of(stored_status: str) -> JobStatus:
    return JobStatus.PENDING if stored_status in _WAITING else JobStatus(stored_status)


def to_info(job_id: str, stored: StoredJob, waiting_for: str | None = None) -> JobInfo:
    (created_ms, spec), detail = spec_of(stored), detail_of(stored)
    report, progress = detail.report or {}, codec.decode(stored.progress)
    # As exact as the index, so that `until=updated_at` ends with this dead letter.
    buried_at = index.stamp_moment(stored.entry) if stored.status == "buried" else None
    is_running = stored.status == "processing" or stored.entry == "running"
    error = dict(_EXPIRED) if stored.entry == "expired" else detail.error
    return JobInfo(
        id=job_id,
        handler=spec.handler,
        queue=spec.queue,
        priority=spec.priority,
        status=status_of(stored.status),
        arguments=codec.decode(spec.arguments),
        attempts=detail.attempts + is_running,
        result=codec.decode(detail.result),
        error=error,
        error_message=error["message"] if error else None,
        progress=report.get("progress") if progress is None else progress,
        logs=report.get("logs", []),
        duration_ms=None if detail.duration_us is None else detail.duration_us / 1000,
        waiting_for=waiting_for,
        run_at=moment(int(stored.entry)) if stored.status == "delayed" else None,
        created_at=moment(created_ms),
        updated_at=buried_at or moment(stored.updated_ms or created_ms),
        cursor=stored.entry + job_id if buried_at else None,
    )


async def waiting_for(runtime: Runtime, shard: Shard, job_id: str, job: StoredJob) -> str | None:
    if job.status not in _WAITING:
        return None
    due_ms = int(job.entry) if job.status == "delayed" else None
    spec = spec_of(job)[1]
    if job.status == "behind":
        return f"the earlier jobs that are ordered by {spec.order}"
    # A job records its lane only once it has moved.
    task = PlacedTask(job.lane or lane_of(spec.priority, spec.queue), job_id, job.status, due_ms)
    wait = await stalls.of_task(runtime.store, shard, task, is_retry=bool(job.detail))
    return wait.text if wait else None


async def info(runtime: Runtime, job_id: str) -> JobInfo:
    shard = shard_of(runtime, job_id)
    stored = await read(shard, job_id)
    return to_info(job_id, stored, await waiting_for(runtime, shard, job_id, stored))
