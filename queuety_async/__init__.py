"""Durable state machines, workflows and jobs for asyncio, on Redis."""

from typing import TYPE_CHECKING

from queuety_async.app import Queuety
from queuety_async.jobs.handle import JobHandle
from queuety_async.jobs.job import Job, JobFunction
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.runs.run import Run
from queuety_async.kernel.runs.search import RunFilters
from queuety_async.machines.builder import MachineBuilder
from queuety_async.model.conditions import when
from queuety_async.model.enums import (
    JobStatus,
    Outcome,
    Overlap,
    Priority,
    RejectReason,
    StateMachineStatus,
    WaitReason,
)
from queuety_async.model.errors import (
    AttemptStopped,
    ConfigurationError,
    DefinitionError,
    EventRejected,
    InvalidCursor,
    InvalidValue,
    JobCancelled,
    JobFailed,
    JobNotFound,
    LimitExceeded,
    MachineNotFound,
    MigrationError,
    NotFound,
    OutcomeUnknown,
    PartlyDone,
    Permanent,
    QueuetyError,
    RetryAfter,
    RunNotFound,
    StoreError,
    StoreFull,
    StoreUnavailable,
    WaitTimeout,
    WorkflowNotFound,
    WrongStatus,
)
from queuety_async.model.job_records import (
    BudgetUsage,
    DeadLetterCount,
    HandlerStats,
    JobInfo,
    QueueStats,
    ScheduleInfo,
    ServerInfo,
    WorkerHealth,
    WorkerInfo,
)
from queuety_async.model.records import (
    Artifact,
    Chunk,
    Interrupted,
    LeafCount,
    MachineCount,
    MachineRow,
    MachineStatus,
    MachineTrace,
    MigrationReport,
    MissingHandlers,
    Page,
    Receipt,
    TimelineEvent,
    UndeliveredEvent,
)
from queuety_async.model.run_records import ArchiveInfo, RunRow, RunStatus, Wait
from queuety_async.model.updates import REMOVE, append
from queuety_async.model.workflow_records import (
    WorkflowEvent,
    WorkflowRow,
    WorkflowState,
    WorkflowStatus,
    WorkflowTrace,
)
from queuety_async.store.settings import Durability
from queuety_async.workflows.builder import WorkflowBuilder

if TYPE_CHECKING:
    from queuety_async.worker.worker import Worker
else:

    def __getattr__(name):
        """A process that only sends work never loads the worker."""
        if name != "Worker":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from queuety_async.worker.worker import Worker

        return Worker


__all__ = [
    "REMOVE",
    "ArchiveInfo",
    "Artifact",
    "AttemptStopped",
    "BudgetUsage",
    "Chunk",
    "ConfigurationError",
    "Context",
    "DeadLetterCount",
    "DefinitionError",
    "Durability",
    "EventRejected",
    "HandlerStats",
    "Interrupted",
    "InvalidCursor",
    "InvalidValue",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobFunction",
    "JobHandle",
    "JobInfo",
    "JobNotFound",
    "JobStatus",
    "LeafCount",
    "LimitExceeded",
    "MachineBuilder",
    "MachineCount",
    "MachineNotFound",
    "MachineRow",
    "MachineStatus",
    "MachineTrace",
    "MigrationError",
    "MigrationReport",
    "MissingHandlers",
    "NotFound",
    "Outcome",
    "OutcomeUnknown",
    "Overlap",
    "Page",
    "PartlyDone",
    "Permanent",
    "Priority",
    "QueueStats",
    "Queuety",
    "QueuetyError",
    "Receipt",
    "RejectReason",
    "RetryAfter",
    "Run",
    "RunFilters",
    "RunNotFound",
    "RunRow",
    "RunStatus",
    "ScheduleInfo",
    "ServerInfo",
    "StateMachineStatus",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "TimelineEvent",
    "UndeliveredEvent",
    "Wait",
    "WaitReason",
    "WaitTimeout",
    "Worker",
    "WorkerHealth",
    "WorkerInfo",
    "WorkflowBuilder",
    "WorkflowEvent",
    "WorkflowNotFound",
    "WorkflowRow",
    "WorkflowState",
    "WorkflowStatus",
    "WorkflowTrace",
    "WrongStatus",
    "append",
    "when",
]
