"""Schedules: what they start, when, and the app's calls for them.

A schedule is declared in code, so one that is removed from the code stops. Redis holds only
when it is next due, which is what makes each tick happen once (`worker/loops/scheduling.py`).
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from queuety_async.jobs.job import Job
from queuety_async.kernel.handlers.registry import is_interactive
from queuety_async.kernel.runtime import Calls, Startable
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.enums import Overlap
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.job_records import ScheduleInfo
from queuety_async.model.records import moment
from queuety_async.store.operations import upkeep
from queuety_async.store.operations.messages import Effect
from queuety_async.store.shard import Shard


class Progress(msgspec.Struct, omit_defaults=True):
    """What Redis holds of a schedule. `last` is the id of what it started last.

    During a deploy, `others` has the next tick of each other rule that workers go by.
    """

    rule: str
    due_ms: int
    last: str | None = None
    ticked_ms: int | None = None
    others: dict[str, int] = {}

    @property
    def by_rule(self) -> dict[str, int]:
        return self.others | {self.rule: self.due_ms}


def read_progress(stored: str | None) -> Progress | None:
    return msgspec.json.decode(stored, type=Progress) if stored else None


class Every(msgspec.Struct, frozen=True):
    period_ms: int

    def __str__(self) -> str:
        return f"every {self.period_ms / 1000:.15g} s"

    def next_after(self, now_ms: int, due_ms: int) -> int:
        """Ticks keep to the beat of the last due time, and those that were missed are skipped."""
        return due_ms + ((now_ms - due_ms) // self.period_ms + 1) * self.period_ms

    def first_due(self, ticked_ms: int | None, started_ms: int) -> int:
        """A new interval counts from the last tick, so that no run of deploys puts it off."""
        return (ticked_ms or started_ms) + self.period_ms


class Cron(msgspec.Struct, frozen=True):
    line: str
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.line} ({self.zone.key})"

    def next_after(self, now_ms: int, due_ms: int) -> int:
        # cronsim may give a fixed time again when asked from within a repeated hour.
        for tick in CronSim(self.line, datetime.fromtimestamp(now_ms // 1000, self.zone)):
            if tick.timestamp() * 1000 > now_ms:
                return int(tick.timestamp() * 1000)
        raise CronSimError("it never comes due")

    def first_due(self, ticked_ms: int | None, started_ms: int) -> int:
        """A new line makes up no time from before its worker started, which would run twice."""
        return self.next_after(max(ticked_ms or 0, started_ms), 0)


class Schedule(msgspec.Struct, frozen=True):
    name: str
    rule: Every | Cron
    overlap: Overlap
    target: Job[Any, Any] | Startable
    values: dict[str, Any]

    def effect(self, shard: Shard) -> Effect:
        if isinstance(self.target, Job):
            return self.target._effect(shard, (), self.values)
        return Effect("start", shard.new_id(), self.target._plan(self.values))


def _rule(every: Duration | None, cron: str | None, tz: str | ZoneInfo) -> Every | Cron:
    if (every is None) == (cron is None):
        raise DefinitionError("a schedule takes either every= or cron=; give exactly one.")
    if every is not None:
        return Every(checks.milliseconds(every, "every", DefinitionError, least=1))
    try:
        zone = tz if isinstance(tz, ZoneInfo) else ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise DefinitionError(
            f"{checks.shown(tz)} is not a known time zone. Use a name such as 'Europe/Paris'."
        ) from None
    rule = Cron(checks.name(cron, "cron", DefinitionError), zone)
    try:
        if len(rule.line.split()) != 5:
            raise CronSimError("it does not have five fields")
        rule.next_after(int(datetime.now(zone).timestamp() * 1000), 0)
    except CronSimError as error:
        raise DefinitionError(
            f"the cron line {cron!r} cannot be used: {error}. Its five fields are minute, hour, "
            "day of month, month and day of week, each a number or name, *, a list, a range or a "
            "/step. There is no field for seconds or years, and no @daily; for seconds use every=."
        ) from None
    return rule


class ScheduleCalls(Calls):
    _schedules: dict[str, Schedule]

    def schedule(
        self,
        target: Job[Any, Any] | Startable,
        values: Mapping[str, Any] | None = None,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str | ZoneInfo = "UTC",
        overlap: Overlap | str = Overlap.ALLOW,
        name: str | None = None,
    ) -> None:
        """Enqueue a job, or start a machine or workflow, once a tick, however many workers run.

        `values` are the job's arguments or the run's first state.
        """
        if not isinstance(values, Mapping | None):
            raise DefinitionError(f"a schedule's values are a dict, not {checks.shown(values)}.")
        values = dict(values or {})
        try:
            if isinstance(target, Job):
                keyed, own_name = bool(target._key(target._encode((), values))), target.name
            elif hasattr(target, "_plan"):
                keyed, own_name = bool(target._plan(values).key), target.build().name
            else:
                raise DefinitionError(f"only a job or builder can be scheduled, not {target!r}.")
        except InvalidValue as error:
            raise DefinitionError(f"this schedule could never start: {error}") from None
        if keyed:
            raise DefinitionError("what is scheduled takes no key; use overlap='skip' instead.")
        name = checks.name(own_name if name is None else name, "the name", DefinitionError)
        if name in self._schedules and not is_interactive():
            raise DefinitionError(f"there already is a schedule {name!r}; give this one a name=.")
        policy = checks.choice(overlap, Overlap, "overlap", DefinitionError)
        self._schedules[name] = Schedule(name, _rule(every, cron, tz), policy, target, values)

    async def list_schedules(self) -> list[ScheduleInfo]:
        """This app's schedules. `next_run_at` is None until a worker has seen one."""
        found = []
        for name, schedule in sorted(self._schedules.items()):
            stored = await upkeep.schedule_state(self._runtime.store.shard_for_key(name), name)
            progress = read_progress(stored)
            due_ms = progress and progress.by_rule.get(str(schedule.rule), progress.due_ms)
            due, last = moment(due_ms) if due_ms else None, progress.last if progress else None
            found.append(ScheduleInfo(name, str(schedule.rule), schedule.overlap, due, last))
        return found
