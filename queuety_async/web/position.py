"""Where a run stands, as a reader goes through its timeline."""

from typing import Any

from queuety_async import Run, TimelineEvent
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.replay import Replay
from queuety_async.model.tree import Tree


async def replayed(run: Run, event_id: int) -> Replay:
    return await (await History.open(runtime_of(run), run.id, event_id)).replayed()


async def chart_at(run: Run, event_id: int) -> Replay | None:
    """The run after that event, if it is a chart. No other kind pays for a replay."""
    if not (await run.definition()).is_chart:
        return None
    past = await replayed(run, event_id)
    return past if past.chart else None


class Position:
    """A chart's events each name one of its states, so its active states are followed here."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tree: Tree | None = None
        self._active = set[str]()
        self.shown: dict[str, Any] | None = None

    async def start_after(self, event_id: int) -> None:
        for event in await self._run.timeline(1, event_id - 1, with_state=False):
            await self._read(event)
            self._show(event)

    async def moves_at(self, event: TimelineEvent) -> bool:
        before = self.shown
        if before is None or event.event == "machine_migrated":
            await self._read(event)
        elif self._tree and event.event == "transitioned":
            self._active.difference_update(event.output["exited"])
            self._active.update(event.output["entered"])
        self._show(event)
        return self.shown != before and bool(self.shown and self.shown["state"])

    async def _read(self, event: TimelineEvent) -> None:
        past = await chart_at(self._run, event.id)
        self._tree, self._active = (past.definition.tree, {*past.active}) if past else (None, set())

    def _show(self, event: TimelineEvent) -> None:
        if self._tree:
            leaves = self._tree.leaves(self._active)
            self.shown = {"state": self._tree.holder(leaves), "active_states": leaves}
        else:
            has_moved = event.event == "transitioned"
            self.shown = {"state": event.output["to"] if has_moved else event.state_name}
