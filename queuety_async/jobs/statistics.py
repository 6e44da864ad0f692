"""Count attempts by handler and duration, in the form that is stored for each minute.

A field is "handler\\ncounter". The counter is "completed", "failed", "microseconds", or the
number of a bucket of durations, each a tenth wider than the last.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from queuety_async.model.job_records import HandlerStats

_GROWTH = math.log(1.1)


class Tally:
    """Keeps raw durations, since appending one is all that a busy worker should pay."""

    def __init__(self) -> None:
        self.durations_us: defaultdict[str, list[int]] = defaultdict(list)
        self.failures = Counter[str]()

    def add_failure(self, handler: str, duration_us: int) -> None:
        self.durations_us[handler].append(duration_us)
        self.failures[handler] += 1

    def take(self) -> dict[str, int]:
        fields: dict[str, int] = {}
        for handler, durations in self.durations_us.items():
            fields[f"{handler}\ncompleted"] = len(durations) - self.failures[handler]
            fields[f"{handler}\nfailed"] = self.failures[handler]
            fields[f"{handler}\nmicroseconds"] = sum(durations)
            for duration, count in Counter(durations).items():
                field = f"{handler}\n{math.ceil(math.log(max(duration, 1)) / _GROWTH)}"
                fields[field] = fields.get(field, 0) + count
        self.durations_us.clear()
        self.failures.clear()
        return fields


def summarise(minutes: Iterable[Mapping[str, str]]) -> list[HandlerStats]:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for fields in minutes:
        for field, amount in fields.items():
            handler, counter = field.split("\n")
            totals[handler][counter] += int(amount)
    return [_summary(handler, totals[handler]) for handler in sorted(totals)]


def _summary(handler: str, counters: Counter[str]) -> HandlerStats:
    attempts = counters["completed"] + counters["failed"]
    to_go, bucket = math.ceil(attempts * 0.95), 0
    for bucket in sorted(int(name) for name in counters if name.isdigit()):
        to_go -= counters[str(bucket)]
        if to_go <= 0:
            break
    return HandlerStats(
        handler=handler,
        completed=counters["completed"],
        failed=counters["failed"],
        avg_ms=counters["microseconds"] / attempts / 1000,
        p95_ms=math.exp(bucket * _GROWTH) / 1000,
        error_rate=counters["failed"] / attempts,
    )
