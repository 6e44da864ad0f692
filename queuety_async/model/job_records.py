"""What calls about jobs, queues, budgets, schedules and workers return."""

from datetime import datetime
from typing import Any

import msgspec

from queuety_async.model.enums import JobStatus, Overlap, Priority
from queuety_async.model.returned import Returned


class JobInfo(Returned, frozen=True):
    """`waiting_for` says why a pending job has not started, unless it is just in line."""

    id: str
    handler: str
    queue: str
    priority: Priority
    status: JobStatus
    arguments: dict[str, Any]
    attempts: int
    result: Any
    error: dict[str, Any] | None
    error_message: str | None
    progress: Any
    logs: list[dict[str, Any]]
    duration_ms: float | None
    waiting_for: str | None
    run_at: datetime | None
    created_at: datetime
    updated_at: datetime
    cursor: str | None = None


class DeadLetterCount(Returned, frozen=True):
    """The dead letters that share a queue, handler and error class, and when the latest gave up."""

    queue: str
    handler: str
    error_class: str
    count: int
    latest_at: datetime


class QueueStats(Returned, frozen=True):
    """Counts of a queue's jobs and actions.

    `depth` is by lane. `resumed` is work that goes before all lanes, back from a budget or a
    lost worker. `unhandled` is by the handlers that the work is waiting for a worker to have.
    `stuck` handlers have run on past their timeouts, and each holds a slot. Jobs that are
    `behind` wait for an earlier one with their `ordered_by` key.
    """

    queue: str
    depth: dict[str, int]
    resumed: int
    running: int
    delayed: int
    parked: int
    dead: int
    unhandled: dict[str, int]
    oldest_age: float | None
    paused: bool
    stuck: int
    behind: int = 0

    @property
    def pending(self) -> int:
        """How much work is due and has not started."""
        return sum(self.depth.values()) + self.resumed


class HandlerStats(Returned, frozen=True):
    """Attempts of one handler. `p95_ms` is the top of a bucket that is 10% wide."""

    handler: str
    completed: int
    failed: int
    avg_ms: float
    p95_ms: float
    error_rate: float


class BudgetUsage(Returned, frozen=True):
    """A budget's limits and present use. `tokens` is what its bucket holds now.

    `waiting` counts the parked tasks that need it, and `blocked` those that it is holding up.
    """

    group: str | None
    queue: str | None
    concurrency: int | None
    max_cost_units: int | None
    rate: float | None
    per: float | None
    burst: float | None
    running: int
    cost_units: int
    tokens: float | None
    waiting: int
    blocked: int
    held_until: datetime | None


class ScheduleInfo(Returned, frozen=True):
    """A schedule's rule, and when it is next due."""

    name: str
    rule: str
    overlap: Overlap
    next_run_at: datetime | None
    last_id: str | None


class WorkerInfo(Returned, frozen=True):
    """`stuck` counts, by queue, the handlers that have run on past their timeouts."""

    id: str
    host: str
    pid: int
    queues: list[str] | None
    concurrency: int
    running: int
    started_at: datetime
    seen_at: datetime
    stuck: dict[str, int] = msgspec.field(default_factory=dict)

    def serves(self, queue: str) -> bool:
        """Whether it takes work from that queue."""
        return self.queues is None or queue in self.queues


class WorkerHealth(Returned, frozen=True):
    """`problems` is empty while the worker has fresh contact with every shard."""

    healthy: bool
    problems: list[str]
    running: int


class ServerInfo(Returned, frozen=True):
    """One Redis primary and the shards that it holds, with the fields of its INFO reply."""

    address: str
    shards: list[int]
    info: dict[str, str]
