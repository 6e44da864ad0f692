"""A reference to one enqueued job."""

from typing import Generic, TypeVar, cast

import msgspec

from queuety_async.jobs import reading
from queuety_async.jobs.control import control
from queuety_async.jobs.handler import JobHandler
from queuety_async.kernel.runs.wait_limit import WaitLimit
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import codec
from queuety_async.model.checks import Duration
from queuety_async.model.errors import InvalidValue, JobCancelled, JobFailed
from queuety_async.model.job_records import JobInfo
from queuety_async.store.operations.jobs import ENDED, StoredJob

Result = TypeVar("Result")


class JobHandle(Generic[Result]):
    """Keep `id` to get the handle again in any process, with `app.get_job(id)`."""

    __slots__ = ("_runtime", "id")

    def __init__(self, runtime: Runtime, job_id: str) -> None:
        self._runtime = runtime
        self.id = job_id  #: What `app.get_job` takes.

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobHandle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    async def info(self) -> JobInfo:
        """Its status, attempts, error, logs and progress, and what it waits for."""
        return await reading.info(self._runtime, self.id)

    async def cancel(self) -> None:
        """Stop the job, whether it is queued or running, on whichever worker."""
        await control(self._runtime, self.id, "cancel")

    async def result(self, timeout: Duration | None = None) -> Result:
        """Wait for the result. Raises `JobFailed` for a dead letter, or `JobCancelled`."""
        shard = reading.shard_of(self._runtime, self.id)
        with shard.hints.listen(self.id) as subscription:
            async with WaitLimit(timeout, shard, self._describe) as wait_limit:
                stored = await reading.read(shard, self.id, watch=True)
                wait_limit.looked()
                while stored.status not in ENDED:
                    await subscription.changes()
                    stored = await reading.read(shard, self.id, watch=True)
        return self._outcome(stored)

    def _outcome(self, stored: StoredJob) -> Result:
        name, detail = reading.spec_of(stored)[1].handler, reading.detail_of(stored)
        if stored.status == "cancelled":
            why = ", as it expired before it could start" if stored.entry == "expired" else ""
            raise JobCancelled(f"job {name} {self.id!r} was cancelled{why}.")
        if stored.status == "buried":
            assert detail.error
            failure = JobFailed(
                f"job {name} {self.id!r} failed on attempt {detail.attempts}: "
                f"{detail.error['class']}: {detail.error['message']}"
            )
            failure.add_note(f"On the worker:\n{detail.error['trace']}")
            raise failure
        handler = self._runtime.registry.find("job", name, JobHandler)
        try:
            return cast(
                Result, (handler.result_form.read if handler else codec.decode)(detail.result)
            )
        except msgspec.ValidationError as error:
            raise InvalidValue(
                f"the result of job {name} {self.id!r} does not fit its annotation here: {error}. "
                "info().result has it as JSON."
            ) from None

    async def _describe(self) -> str:
        info = await self.info()
        why = f", waiting for {info.waiting_for}" if info.waiting_for else ""
        return f"job {info.handler} {self.id!r} is {info.status}{why}."
