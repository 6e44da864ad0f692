"""Enqueue a job once the rows that it needs are there for a worker to see."""

from typing import Any, ParamSpec

from django.db import connection, transaction

from queuety_async.jobs.job import Job, checked_copy
from queuety_async.kernel.runtime import runtime_of

Parameters = ParamSpec("Parameters")


class _Enqueue:
    def __init__(self, job: Job[..., Any], arguments: dict[str, Any]) -> None:
        self._pending = [(job, arguments)]

    def __call__(self) -> None:
        """Only once, since a test may run the commit's callbacks as well."""
        while self._pending:
            job, arguments = self._pending.pop()
            job.sync.enqueue(**arguments)


def enqueue_on_commit(
    job: Job[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> None:
    """Enqueue when the default database's transaction commits, or now if there is none.

    The arguments are checked and copied now, so a wrong one rolls the transaction back.
    """
    transaction.on_commit(_Enqueue(job, checked_copy(job, args, kwargs)))
    if runtime_of(job).lent_thread is not None:
        stand_in_for_commit()


def stand_in_for_commit() -> None:
    """A test's own transaction never commits. Under the harness, those inside it count."""
    if all(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks):
        for _, callback, *_ in list(connection.run_on_commit):
            if isinstance(callback, _Enqueue):
                callback()
