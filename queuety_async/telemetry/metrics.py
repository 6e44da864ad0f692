"""Prometheus metrics: this process's attempts, and the namespace's queues, budgets and runs."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

import anyio
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client import generate_latest as _generate
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.errors import QueuetyError, RetryAfter
from queuety_async.model.job_records import BudgetUsage, QueueStats
from queuety_async.model.run_records import ArchiveInfo
from queuety_async.telemetry import multiprocess

__all__ = ["CONTENT_TYPE", "Metrics", "instrument"]

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_REFRESH_TIMEOUT_SECONDS = 5
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)
_NAMESPACE_WIDE = (
    "queuety_archive_",
    "queuety_queue_",
    "queuety_budget_",
    "queuety_machine",
    "queuety_workers",
    "queuety_workflows",
)


def _gauge(name: str, summary: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row is the labels' values and then a figure, or None. Rows with equal labels add up."""
    totals = defaultdict[tuple[str, ...], float](float)
    for *values, figure in rows:
        if figure is not None:
            totals[tuple(map(str, values))] += figure
    family = GaugeMetricFamily(f"queuety_{name}", summary, labels=labels)
    for own_labels, total in totals.items():
        family.add_metric(own_labels, total)
    return family


def _queue_gauges(queues: Sequence[QueueStats]) -> Iterator[Metric]:
    places = ("pending", "running", "delayed", "parked", "behind", "dead", "stuck")
    work = [(each.queue, place, getattr(each, place)) for each in queues for place in places]
    work += [(each.queue, "unhandled", sum(each.unhandled.values())) for each in queues]
    yield _gauge("queue_work", "Jobs and actions, by where they are.", ["queue", "status"], work)
    ages = [(each.queue, each.oldest_age or 0) for each in queues]
    yield _gauge("queue_oldest_age_seconds", "The wait of the oldest due work.", ["queue"], ages)
    paused = [(each.queue, int(each.paused)) for each in queues]
    yield _gauge("queue_paused", "1 while the queue is paused.", ["queue"], paused)


def _budget_gauges(budgets: Sequence[BudgetUsage]) -> Iterator[Metric]:
    for field, summary in (
        ("running", "Handlers that hold the budget."),
        ("concurrency", "The limit on those handlers."),
        ("cost_units", "Cost units in flight."),
        ("max_cost_units", "The limit on those cost units."),
        ("tokens", "What the bucket holds."),
        ("waiting", "Work that is parked on the budget."),
    ):
        rows = [(each.group or "", each.queue or "", getattr(each, field)) for each in budgets]
        yield _gauge(f"budget_{field}", summary, ["group", "queue"], rows)


def _archive_gauges(info: ArchiveInfo) -> Iterator[Metric]:
    summary = "1 if there is no archive, and runs fill over half of Redis."
    yield _gauge("archive_needed", summary, [], [[int(info.is_needed)]])
    for name, summary, figure in (
        ("up", "1 if this process can reach the archive.", not info.problem),
        ("runs", "Runs in the archive.", info.runs),
        ("bytes", "The size of their objects.", info.bytes),
        ("backlog", "Runs that are due to be archived.", info.backlog),
        ("waking", "Archived runs that a timer or an effect waits for.", info.waking),
        ("garbage", "Objects that wait to be deleted.", info.garbage),
    ):
        yield _gauge(f"archive_{name}", summary, [], [[int(figure)]] if info.location else [])


async def _run_gauges(app: Queuety) -> list[Metric]:
    machines = [(c.name, c.current_state, c.status, c.count) for c in await app.machine_counts()]
    leaves = [(c.name, c.state, c.count) for c in await app.leaf_counts()]
    workflows = [(c.name, c.status, c.count) for c in await lookups.workflow_counts(app)]
    return [
        _gauge("machines", "Stored machines.", ["name", "state", "status"], machines),
        _gauge("machine_leaves", "Live machines in each leaf state.", ["name", "state"], leaves),
        _gauge("workflows", "Stored runs of workflows.", ["name", "status"], workflows),
    ]


class _Families(Collector):
    def __init__(self, families: Iterable[Metric] = ()) -> None:
        self.families = list(families)

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    """Made by `instrument`. It counts attempts as they end; `refresh` reads the rest from Redis."""

    def __init__(self, app: Queuety, registry: CollectorRegistry) -> None:
        self.registry = registry
        self._app = app
        self._shared_folder = multiprocess.folder()
        # In multiprocess mode a registry of the user's has these already, from the files.
        own = None if self._shared_folder and registry is not REGISTRY else registry
        labels = ["kind", "handler", "queue"]
        self._attempts = Counter(
            "queuety_attempts", "Calls of handlers.", [*labels, "outcome"], registry=own
        )
        self._durations = Histogram(
            "queuety_attempt_duration_seconds",
            "Time spent in handlers.",
            labels,
            registry=own,
            buckets=_BUCKETS,
        )
        self._running = Gauge(
            "queuety_attempts_running",
            "Handlers that are running.",
            labels,
            registry=own,
            multiprocess_mode="livesum",
        )
        self._stored = _Families()
        registry.register(self._stored)

    async def __call__(self, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
        labels = (ctx.kind, ctx.handler, ctx.queue or "")
        running, outcome, began = self._running.labels(*labels), "failed", perf_counter()
        running.inc()
        try:
            result = await call_next()
            outcome = "completed"
            return result
        except RetryAfter:
            outcome = "postponed"
            raise
        except asyncio.CancelledError:
            outcome = "stopped"
            raise
        finally:
            running.dec()
            self._durations.labels(*labels).observe(perf_counter() - began)
            self._attempts.labels(*labels, outcome).inc()

    async def _read(self) -> list[Metric]:
        app = self._app
        return [
            *_queue_gauges(await app.list_queues()),
            *_budget_gauges(await app.list_budgets()),
            *_archive_gauges(await app.archive_info()),
            *await _run_gauges(app),
            _gauge("workers", "Workers that hold a lease.", [], [[len(await app.list_workers())]]),
        ]

    async def refresh(self) -> None:
        """If Redis does not answer, its figures are dropped and `queuety_redis_up` is 0."""
        try:
            with anyio.fail_after(_REFRESH_TIMEOUT_SECONDS):
                families = await self._read()
        except (TimeoutError, QueuetyError):
            families = []
        up = _gauge("redis_up", "1 if the last refresh reached Redis.", [], [[int(bool(families))]])
        self._stored.families = [*families, up]

    async def render(self) -> bytes:
        """Refresh, and give the whole registry as the body of a /metrics reply.

        In multiprocess mode it gives the totals of all processes in place of this one's figures.
        """
        await self.refresh()
        if self._shared_folder is None:
            return _generate(self.registry)
        totals = await anyio.to_thread.run_sync(multiprocess.totals, self._shared_folder)
        return _generate(_Families([*totals, *self._stored.families]))


def instrument(app: Queuety, registry: CollectorRegistry = REGISTRY) -> Metrics:
    """Measure the app's handlers. A repeat returns the first call's `Metrics`."""
    for hook in runtime_of(app).middleware:
        if isinstance(hook, Metrics):
            return hook
    return app.middleware(Metrics(app, registry))


def render_processes(by_process: Mapping[int, Sequence[Metric]]) -> bytes:
    """One page for several processes. Their own figures get a `process` label."""
    merged: dict[str, Metric] = {}
    for process, families in by_process.items():
        for family in families:
            if family.name.startswith(_NAMESPACE_WIDE):
                merged.setdefault(family.name, family)
                continue
            if family.name not in merged:
                merged[family.name] = copy.copy(family)
                merged[family.name].samples = []
            merged[family.name].samples += [
                sample._replace(labels=sample.labels | {"process": str(process)})
                for sample in family.samples
            ]
    return _generate(_Families(merged.values()))
