"""Our figures against the best peer's, and the ratio that we aim for in each."""

from typing import NamedTuple

from bench.comparison import (
    DELAYS_MS,
    OURS_BUDGETED,
    OURS_CALL,
    OURS_DELAYED,
    OURS_FSYNC,
    OURS_LOGGED,
    OURS_ORDERED,
    OURS_PYTHON_GUARD,
    OURS_TIMED,
    RESTATE,
    RESTATE_FSYNC,
)
from bench.results import OURS


class Target(NamedTuple):
    """`aim` is ours over theirs: a floor, or a ceiling where `less_is_better`.

    Theirs is the best peer's figure, that of the row `against`, or a fixed `allowance`.
    """

    work: str
    table: str
    column: str
    aim: float
    less_is_better: bool = False
    ours: str = OURS
    against: str | None = None
    allowance: float | None = None


TARGETS = [
    Target("Drain no-op jobs, a second", "jobs", "drain/s", 4),
    Target("Enqueue from 100 callers, a second", "jobs", "enqueue/s, 100 callers", 4),
    Target("Enqueue in bulk, a second", "jobs", "enqueue/s, bulk", 4),
    Target("Enqueue from one caller, a second", "jobs", "enqueue/s, 1 caller", 1),
    Target("Idle latency, p50 ms", "jobs", "p50 ms", 1.1, True),
    Target("Idle latency, p99 ms", "jobs", "p99 ms", 1.25, True),
    Target("Redis CPU a job, µs", "jobs", "Redis µs", 0.5, True),
    Target(
        "Drain under a group and a bucket, a second",
        *("jobs", "drain/s", 0.5),
        ours=OURS_BUDGETED,
        against=OURS,
    ),
    Target(
        "Drain in order, 10,000 keys, a second",
        *("ordered jobs", "drain/s", 0.34),
        ours=OURS_ORDERED,
        against=OURS,
    ),
    Target("Enqueue from one sync caller, a second", "sync jobs", "enqueue/s, 1 caller", 2),
    Target("Drain sync handlers, a second", "sync jobs", "drain/s", 5),
    Target("Sessions a second", "sessions", "sessions/s", 2.3),
    Target("The same, with `machine_call`", "sessions", "sessions/s", 2, ours=OURS_CALL),
    Target("The same, with a Python guard", "sessions", "sessions/s", 2, ours=OURS_PYTHON_GUARD),
    Target("One session at a time, a second", "alone", "sessions/s", 1, ours=OURS_CALL),
    *(
        Target(f"Sessions a second, {how}", "restate", "sessions/s", 8, ours=ours, against=theirs)
        for how, ours, theirs in (
            ("Redis in memory", OURS, RESTATE),
            ("both logging without fsync", OURS_LOGGED, RESTATE),
            ("both with fsync", OURS_FSYNC, RESTATE_FSYNC),
        )
    ),
    Target("Sessions a second, durable frameworks", "durable", "sessions/s", 30),
    *(Target(f"Drain at {ms} ms, a second", f"jobs at {ms} ms", "drain/s", 4) for ms in DELAYS_MS),
    *(
        Target(
            f"Sessions at {ms} ms, a second",
            f"sessions at {ms} ms",
            "sessions/s",
            2,
            ours=OURS_CALL,
        )
        for ms in DELAYS_MS
    ),
    *(
        Target(
            f"{kind} jobs at 5 ms, {column}", "timed jobs at 5 ms", column, 0.334, False, ours, OURS
        )
        for kind, ours in (("Delayed", OURS_DELAYED), ("Timed", OURS_TIMED))
        for column in ("enqueue/s, bulk", "drain/s")
    ),
    *(
        Target(f"A turn at 400 KB, {column}", "history", column, 2, True, "400 KB", "20 KB")
        for column in ("bytes sent", "Redis µs")
    ),
    Target("Import, ms beyond redis", "imports", "ms beyond redis", 1, True, allowance=50),
]


class Standing(NamedTuple):
    target: Target
    ours: float
    rival: str
    theirs: float

    @property
    def ratio(self):
        return self.ours / self.theirs

    @property
    def is_met(self):
        aim = self.target.aim
        return self.ratio <= aim if self.target.less_is_better else self.ratio >= aim


def standings(tables):
    """For each target that the results have both sides of."""
    for target in TARGETS:
        rows = tables.get(target.table, {})
        rivals = {
            name: row["figures"][target.column]
            for name, row in rows.items()
            if (name == target.against if target.against else row["peer"])
        }
        if target.allowance:
            rivals = {"allowed": target.allowance}
        if rivals and target.ours in rows:
            best = (min if target.less_is_better else max)(rivals, key=rivals.get)
            yield Standing(target, rows[target.ours]["figures"][target.column], best, rivals[best])
