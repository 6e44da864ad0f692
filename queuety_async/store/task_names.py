"""The names of lanes and tasks, which `lanes.lua` and `tasks.lua` read too."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

FRONT = 4
_RUN_TASK = re.compile(r"([^/]*)/(?:v|(w?)([0-9]+)(?:\.([0-9]+)\.([0-9]+)\.([0-9]+))?)")


class Lane(str):
    """A priority digit or `FRONT`, a queue, and after tabs the handlers that a reader `needs`."""

    @cached_property
    def priority(self) -> int:
        return int(self[0])

    @cached_property
    def source(self) -> str:
        """What the lanes of all priorities have in common."""
        return self[1:]

    @property
    def queue(self) -> str:
        return self.source.partition("\t")[0]

    @property
    def needs(self) -> list[str]:
        return [name for name in self.split("\t")[1:] if name]

    @property
    def beside(self) -> "Lane":
        """A short lane that is read in turn with this one, as a stream cannot grow at its start."""
        return self.needing([*self.needs, ""])

    def at(self, priority: int) -> "Lane":
        return lane_of(priority, self.source)

    def needing(self, handlers: Iterable[str]) -> "Lane":
        return lane_of(self.priority, "\t".join([self.queue, *handlers]))


@lru_cache(maxsize=4096)
def lane_of(priority: int, source: str) -> Lane:
    return Lane(f"{priority:d}{source}")


class RunTask(NamedTuple):
    """A verdict has no fencing token. Only a branch has a seat, and counts of its own."""

    run_id: str
    fencing_token: int | None
    in_workflow: bool
    seat: int | None = None
    failures: int = 0
    attempts: int = 0

    @property
    def fan_ref(self) -> str:
        """The ref of the step whose branch this is."""
        return f"{self.run_id}/w{self.fencing_token}"

    def retried(self, failures: int, attempts: int) -> str:
        return f"{self.fan_ref}.{self.seat}.{failures}.{attempts}"


def run_task(ref: str) -> RunTask | None:
    """None for a job's ref, which is its id."""
    if "/" not in ref or not (found := _RUN_TASK.fullmatch(ref)):
        return None
    run_id, workflow, token, *branch = found.groups()
    counts = map(int, filter(None, branch))
    return RunTask(run_id, int(token) if token else None, bool(workflow), *counts)
