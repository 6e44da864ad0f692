"""A worker's checked options."""

from collections.abc import Iterable

import msgspec

from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.errors import ConfigurationError

# Each may hold a database connection, of which Postgres allows 100 unless it is told otherwise.
DEFAULT_THREADS = 10


def seconds_between_heartbeats(lease: float) -> float:
    return min(lease / 3, 5)


class WorkerSettings(msgspec.Struct, frozen=True):
    queues: frozenset[str] | None
    concurrency: int
    lease_ms: int
    grace: float
    max_memory: int | None
    threads: int

    @property
    def heartbeat(self) -> float:
        return seconds_between_heartbeats(self.lease_ms / 1000)


def check_settings(
    queues: Iterable[str] | None,
    concurrency: int,
    lease: Duration,
    grace: Duration,
    max_memory: int | None,
    threads: int,
) -> WorkerSettings:
    error = ConfigurationError
    names = [queues] if isinstance(queues, str) else queues or ()
    return WorkerSettings(
        frozenset(checks.name(name, "a queue", error) for name in names) or None,
        checks.count(concurrency, "concurrency", error),
        checks.milliseconds(lease, "lease", error, least=100),
        checks.milliseconds(grace, "grace", error) / 1000,
        None if max_memory is None else checks.count(max_memory, "max_memory", error),
        checks.count(threads, "threads", error),
    )
