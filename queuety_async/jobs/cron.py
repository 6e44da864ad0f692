"""A schedule's cron line. Only a program that has one loads this, and the time zones with it."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from queuety_async.model import checks
from queuety_async.model.errors import DefinitionError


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


def to_cron(cron: str | None, tz: str | ZoneInfo) -> Cron:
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
