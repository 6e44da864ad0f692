"""`on_dead`: the job that is enqueued in the commit that makes another a dead letter."""

import contextlib
from typing import Any

import msgspec

from queuety_async.jobs.handler import JobHandler
from queuety_async.kernel.filled_jobs import AN_ERROR, AN_ID, Facts, filled
from queuety_async.kernel.handlers.registry import Registry
from queuety_async.model import checks, codec, ids, values
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.table import FilledJob
from queuety_async.store.operations import jobs
from queuety_async.store.operations.messages import Effect
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import lane_of

_FACTS: Facts = {"job_id": [AN_ID], "job_name": ["name"], "error": [AN_ERROR]}


def checked(job: Any, of: JobHandler, registry: Registry) -> FilledJob:
    where = f"on_dead= of {of.title}"
    found = filled(job, where, _FACTS)
    handler: JobHandler = job._handler
    if registry.by_label.get(handler.label) is not handler:
        raise DefinitionError(f"{where} is {handler.title} of another app. Declare it in this one.")
    offered = [*_FACTS, *of.parameters]
    for name in handler.parameters:
        if name not in offered and name not in handler.defaults:
            raise DefinitionError(
                f"{where} is {handler.title}, whose parameter {name!r} nothing would fill. It can "
                f"take {checks.listed(offered)}.{checks.near_match(name, offered)}"
            )
    return found


def effects(
    shard: Shard, job_id: str, handler: JobHandler | None, spec: jobs.Spec | None, error: object
) -> list[Effect] | None:
    """The stored arguments are passed on unread, since they may be why the job is dead."""
    if handler is None or (job := handler.on_dead) is None:
        return None
    given: dict[str, Any] = {}
    for name in handler.defaults.keys() & job.arguments:
        with contextlib.suppress(InvalidValue):
            given[name] = msgspec.Raw(values.encode(handler.defaults[name], name))
    with contextlib.suppress(ValueError):
        given |= codec.decode_members(spec.arguments) if spec else {}
    given |= {"job_id": job_id, "job_name": handler.name, "error": error}
    arguments = codec.unlimited_text({name: given[name] for name in job.arguments if name in given})
    before, after = jobs.spec_around_arguments(job.handler, job.queue, job.priority, job.policy)
    follower = jobs.Job(spec=before + arguments + after, lane=lane_of(job.priority, job.queue))
    return [Effect("enqueue", ids.made_by(job_id, shard.new_id(), is_job=True), follower)]
