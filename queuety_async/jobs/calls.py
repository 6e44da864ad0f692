"""The app's calls for declaring, finding and steering jobs."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, cast, overload

from queuety_async.jobs import dead_letters, listing, reading
from queuety_async.jobs.control import control
from queuety_async.jobs.enqueue_options import JobOptions
from queuety_async.jobs.filters import JobFilter
from queuety_async.jobs.handle import JobHandle
from queuety_async.jobs.handler import JobHandler
from queuety_async.jobs.job import Job, JobFunction
from queuety_async.jobs.on_dead import checked as checked_on_dead
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.handlers.registry import name_for
from queuety_async.kernel.runtime import Calls
from queuety_async.model import checks, limits
from queuety_async.model.checks import Duration
from queuety_async.model.enums import JobStatus
from queuety_async.model.errors import JobNotFound
from queuety_async.model.job_records import DeadLetterCount, JobInfo
from queuety_async.model.records import Page

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned", covariant=True)
Later: TypeAlias = Coroutine[Any, Any, R]


class TakesContext(Protocol[P, Returned]):
    def __call__(self, ctx: Context, *args: P.args, **kwargs: P.kwargs) -> Returned: ...


class JobDecorator(Protocol):
    """Keeps the function's signature, less a leading `ctx`, and its result type."""

    @overload
    def __call__(
        self, function: TakesContext[P, Later[R]], /
    ) -> JobFunction[P, R, Concatenate[Context, P], Later[R]]: ...
    @overload
    def __call__(self, function: Callable[P, Later[R]], /) -> JobFunction[P, R, P, Later[R]]: ...
    @overload
    def __call__(
        self, function: TakesContext[P, R], /
    ) -> JobFunction[P, R, Concatenate[Context, P], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> JobFunction[P, R, P, R]: ...


class JobCalls(Calls):
    @overload
    def job(
        self, function: TakesContext[P, Later[R]], /
    ) -> JobFunction[P, R, Concatenate[Context, P], Later[R]]: ...
    @overload
    def job(self, function: Callable[P, Later[R]], /) -> JobFunction[P, R, P, Later[R]]: ...
    @overload
    def job(
        self, function: TakesContext[P, R], /
    ) -> JobFunction[P, R, Concatenate[Context, P], R]: ...
    @overload
    def job(self, function: Callable[P, R], /) -> JobFunction[P, R, P, R]: ...
    @overload
    def job(
        self,
        /,
        *,
        name: str | None = None,
        on_dead: Job[..., Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> JobDecorator: ...

    def job(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        on_dead: Job[..., Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Any:
        """Declare a job, as `@app.job` or `@app.job(...)`.

        `on_dead` is enqueued each time that one becomes a dead letter. It gets `job_id`,
        `job_name`, `error` and the dead job's arguments, as far as it has such parameters.
        """

        def declare(source: Callable[..., Any]) -> Job[Any, Any]:
            handler = JobHandler(name_for("job", source, name), source, options)
            if on_dead is not None:
                handler.on_dead = checked_on_dead(on_dead, handler, self._runtime.registry)
            return JobFunction(self._runtime, self._runtime.registry.add(handler))

        return declare if function is None else declare(function)

    def job_named(self, name: str) -> Job[..., Any] | None:
        """The job that this app declares under a name."""
        handler = self._runtime.registry.find("job", name, JobHandler)
        return Job(self._runtime, handler) if handler else None

    def get_job(self, job_id: str) -> JobHandle[Any]:
        """The handle of a job, in any process. Does no I/O."""
        return JobHandle(self._runtime, job_id)

    async def job_status(self, job_id: str) -> JobInfo | None:
        """None for an unknown id. `waiting_for` says why a job has not started."""
        try:
            return await reading.info(self._runtime, job_id)
        except JobNotFound:
            return None

    async def cancel_job(self, job_id: str) -> None:
        """Remove a waiting job, or cancel a running one on its worker."""
        await control(self._runtime, job_id, "cancel")

    async def retry_job(self, job_id: str) -> None:
        """Enqueue a dead letter again, with all its attempts."""
        await control(self._runtime, job_id, "retry")

    async def purge_job(self, job_id: str) -> None:
        """Delete a dead letter."""
        await control(self._runtime, job_id, "purge")

    async def dead_letters(
        self,
        queue: str | None = None,
        *,
        handler: str | None = None,
        error_class: str | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[JobInfo]:
        """Jobs that gave up, the latest first. With `until`, those that had by that moment."""
        wanted = JobFilter(self._runtime, queue, handler, error_class)
        checks.count(limit, "limit", most=limits.PAGE)
        return await dead_letters.page(wanted, until, limit, cursor)

    async def dead_letter_counts(
        self,
        queue: str | None = None,
        *,
        handler: str | None = None,
        error_class: str | None = None,
        until: datetime | None = None,
    ) -> list[DeadLetterCount]:
        """By queue, handler and error class, the largest group first."""
        wanted = JobFilter(self._runtime, queue, handler, error_class)
        return await dead_letters.counts(wanted, until)

    async def retry_dead_letters(
        self,
        queue: str | None = None,
        *,
        handler: str | None = None,
        error_class: str | None = None,
        until: datetime | None = None,
    ) -> int:
        """Enqueue the dead letters that pass the filters again, and return their number."""
        wanted = JobFilter(self._runtime, queue, handler, error_class)
        return await dead_letters.apply_to_all("retry", wanted, until)

    async def purge_dead_letters(
        self,
        queue: str | None = None,
        *,
        handler: str | None = None,
        error_class: str | None = None,
        until: datetime | None = None,
        older_than: Duration = 0,
    ) -> int:
        """Delete the dead letters that pass the filters, and return their number."""
        wanted = JobFilter(self._runtime, queue, handler, error_class)
        age_ms = checks.milliseconds(older_than, "older_than")
        return await dead_letters.apply_to_all("purge", wanted, until, age_ms)

    async def list_jobs(
        self,
        queue: str | None = None,
        *,
        status: JobStatus | str = "pending",
        handler: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[JobInfo]:
        """Those "pending" in a lane, "delayed", "parked", "behind", "processing" or "buried"."""
        place = listing.checked_status(status)
        if place == "buried":
            return await self.dead_letters(queue, handler=handler, limit=limit, cursor=cursor)
        checks.count(limit, "limit", most=limits.PAGE)
        wanted = JobFilter(self._runtime, queue, handler)
        return cast(Page[JobInfo], await listing.work(wanted, place, limit, cursor))
