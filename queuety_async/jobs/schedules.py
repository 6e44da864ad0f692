"""Schedules: what they start, when, and the app's calls for them.

A schedule is declared in code, so one that is removed from the code stops. Redis holds only
when it is next due, which is what makes each tick happen once (`worker/loops/scheduling.py`).
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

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

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from queuety_async.jobs.cron import Cron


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


class Schedule(msgspec.Struct, frozen=True):
    name: str
    rule: "Every | Cron"
    overlap: Overlap
    target: Job[Any, Any] | Startable
    values: dict[str, Any]

    def effect(self, shard: Shard) -> Effect:
        if isinstance(self.target, Job):
            return self.target._effect(shard, (), self.values)
        return Effect("start", shard.new_id(), self.target._plan(self.values))


def _rule(every: Duration | None, cron: str | None, tz: "str | ZoneInfo") -> "Every | Cron":
    if (every is None) == (cron is None):
        raise DefinitionError("a schedule takes either every= or cron=; give exactly one.")
    if every is not None:
        return Every(checks.milliseconds(every, "every", DefinitionError, least=1))
    from queuety_async.jobs.cron import to_cron

    return to_cron(cron, tz)


class ScheduleCalls(Calls):
    _schedules: dict[str, Schedule]

    def schedule(
        self,
        target: Job[Any, Any] | Startable,
        values: Mapping[str, Any] | None = None,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: "str | ZoneInfo" = "UTC",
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
