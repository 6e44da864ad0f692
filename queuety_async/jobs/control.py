"""Cancel a job, and retry or purge a dead letter."""

from typing import Literal

from queuety_async.jobs import reading
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec
from queuety_async.model.errors import JobNotFound, WrongStatus
from queuety_async.store.operations import jobs

_NEEDS = {
    "cancel": "a pending or processing job can be cancelled",
    "retry": "a dead letter can be retried",
    "purge": "a dead letter can be purged",
}


async def control(
    runtime: Runtime,
    job_id: str,
    action: Literal["cancel", "retry", "purge"],
    stamp: str | None = None,
) -> None:
    shard = reading.shard_of(runtime, job_id)
    stored = await reading.read(shard, job_id)
    spec = reading.spec_of(stored)[1]
    # A retry has all its attempts again, and their numbers go on from the last.
    detail = codec.text(jobs.Detail(reading.detail_of(stored).attempts))
    reply = await jobs.control(shard, job_id, action, jobs.Terms.of(spec), detail, stamp)
    if reply is None:
        raise JobNotFound(job_id)
    if rival := reply[2]:
        raise WrongStatus(
            f"job {spec.handler} {job_id!r} has the same unique key as the live job {rival!r}. "
            "Retry it when that one has ended, or purge it."
        )
    if not reply[0]:
        status = reading.status_of(reply[1])
        raise WrongStatus(f"job {spec.handler} {job_id!r} is {status}; only {_NEEDS[action]}.")
