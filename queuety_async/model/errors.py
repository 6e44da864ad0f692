"""Every exception that the library raises, and the two that handlers raise to steer it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from queuety_async.model.enums import RejectReason


class QueuetyError(Exception):
    """The base of all errors."""


class ConfigurationError(QueuetyError):
    """The app, its URL or its server is set up in a way that cannot work."""


class DefinitionError(QueuetyError, ValueError):
    """A machine, workflow, job, schedule or budget is declared wrongly."""


class InvalidValue(QueuetyError, ValueError):
    """An argument or a piece of user data cannot be accepted."""


class LimitExceeded(InvalidValue):
    """A value is past one of the stated limits."""


class InvalidCursor(InvalidValue):
    """A cursor does not belong to the history or listing that it was used on."""


class NotFound(QueuetyError, LookupError):
    """Nothing is stored under an id or name."""


class RunNotFound(NotFound):
    """No run has the id, or none of the kind that the call is for."""

    _kind = "run"

    def __init__(self, run_id: str, message: str | None = None) -> None:
        super().__init__(
            message
            or f"no {self._kind} has the id {run_id!r}. Use the id that dispatch() returned, on "
            f"the same Redis and namespace; a deleted or expired {self._kind} is gone."
        )
        self.run_id = run_id
        self._message = message

    def as_a(self, error: type["RunNotFound"]) -> "RunNotFound":
        return error(self.run_id, self._message)


class MachineNotFound(RunNotFound):
    """No machine has the id."""

    _kind = "machine"

    def __init__(self, machine_id: str, message: str | None = None) -> None:
        super().__init__(machine_id, message)
        self.machine_id = machine_id


class WorkflowNotFound(MachineNotFound):
    """No workflow has the id."""

    _kind = "workflow"

    def __init__(self, workflow_id: str, message: str | None = None) -> None:
        super().__init__(workflow_id, message)
        self.workflow_id = workflow_id


class JobNotFound(NotFound):
    """No job has the id, or it ended and has expired."""

    def __init__(self, job_id: str) -> None:
        super().__init__(
            f"no job has the id {job_id!r}. Completed and cancelled jobs are kept for an hour."
        )
        self.job_id = job_id


class EventRejected(QueuetyError):
    """A machine rejected an event. Its state is unchanged."""

    def __init__(
        self,
        message: str,
        *,
        reason: RejectReason,
        machine_id: str,
        event: str,
        current_state: str,
        available_events: Sequence[str],
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.machine_id = machine_id
        self.event = event
        self.current_state = current_state
        self.available_events = list(available_events)


class WrongStatus(QueuetyError):
    """A control call does not apply in the present status or visit. Nothing changed."""


class MigrationError(QueuetyError):
    """A machine cannot move to the given definition. Nothing changed."""


class JobFailed(QueuetyError):
    """The job whose result was asked for is a dead letter."""


class JobCancelled(JobFailed):
    """The job whose result was asked for was cancelled."""


class WaitTimeout(QueuetyError, TimeoutError):
    """A wait ran out. What was waited for goes on."""


class StoreError(QueuetyError):
    """Redis did not finish a call. After `enqueue_many`, `enqueued` says which jobs it took."""

    enqueued: Sequence[Any] = ()


class StoreUnavailable(StoreError, ConnectionError):
    """Redis could not be reached. The call had no effect."""


class StoreFull(StoreError):
    """Redis is at its memory limit. The call had no effect."""


class OutcomeUnknown(StoreError):
    """The call was sent and no confirmation came. It took effect once or not at all."""


class PartlyDone(OutcomeUnknown):
    """Part of the call took effect before Redis failed it. The message says how to go on."""


class AttemptStopped(QueuetyError):
    """The running attempt was interrupted or lost its lease, so it can write nothing more."""


class Permanent(QueuetyError):
    """Raise this in a handler to fail without retries."""


class RetryAfter(QueuetyError):
    """Raise this in a handler to run again later without spending an attempt.

    With `group`, no work of that concurrency group starts until then.
    """

    def __init__(self, seconds: float | timedelta, *, group: str | None = None) -> None:
        super().__init__(f"retry after {seconds}")
        self.seconds = seconds
        self.group = group
