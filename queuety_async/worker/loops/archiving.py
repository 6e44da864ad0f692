"""Move resting runs to the archive, bring back those that are wanted, and collect its garbage.

Every worker does this, and each takes its own share. Nothing else waits for these loops.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio

from queuety_async.kernel.runs import moving
from queuety_async.model import limits
from queuety_async.model.errors import (
    ConfigurationError,
    LimitExceeded,
    RunNotFound,
    StoreError,
    StoreUnavailable,
)
from queuety_async.model.logs import log
from queuety_async.store import bundles
from queuety_async.store.archive.identity import adopt
from queuety_async.store.operations import archiving, index
from queuety_async.store.shard import Shard
from queuety_async.worker.core import WorkerCore
from queuety_async.worker.loops.alarm import Alarm

_RUNS_AT_ONCE, _OBJECTS_AT_ONCE, _OFFERED_AT_ONCE = 16, 32, 200
_LARGE_RUN_BYTES = 4_000_000
_FIRST_LOOK_SECONDS, _COMPLAINT_SECONDS = 3, 60
_SHORTEST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.05, 1, 10
# Shares of `maxmemory`. Past the first, a run need only rest for a moment; past the second, runs
# that timers and effects want stay away until others have made room.
_CROWDED, _NEARLY_FULL, _MOMENT_MS = 0.7, 0.9, 250
_ORPHAN_SEARCH_MS = 86_400_000
_DONE = "done"
_FAILURES = (StoreError, ConfigurationError, LimitExceeded)

Step = Callable[[Shard], Awaitable[bool]]


class Archiver:
    """Each step returns whether it found work."""

    def __init__(self, core: WorkerCore) -> None:
        self._runtime, self._shards = core.runtime, core.store.shards
        self._objects, self._settings = core.store.archive, core.store.archive.settings
        self._loop = core.loop
        self._identity = ""
        self._adopting, self._large_turn = asyncio.Lock(), asyncio.Lock()
        self._fullness = dict.fromkeys(self._shards, 0.0)
        self._complained_at: dict[str, float] = {}
        self._failures = Counter[Step]()
        self._busy = 0
        steps = (self._wake, self._archive, self._collect, self._offer_old_runs, self._find_orphans)
        self._steps: Sequence[Step] = steps if self._objects.is_set else ()
        self.waking = Alarm()

    async def start(self) -> None:
        """Refuse an archive that is not the namespace's. One that is away keeps no worker back."""
        with contextlib.suppress(StoreUnavailable), anyio.move_on_after(_FIRST_LOOK_SECONDS):
            if self._objects.is_set:
                await self._adopt()
            elif identity := await archiving.identity(self._shards[0]):
                await self._objects.verify(identity)

    def loops(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {f"archive{step.__name__}": partial(self._keep_doing, step) for step in self._steps}

    async def once(self) -> bool:
        found = [await self._try(step, shard) for step in self._steps for shard in self._shards]
        return any(found) or self._busy > 0

    async def _keep_doing(self, step: Step) -> None:
        alarm = self.waking if step == self._wake else Alarm()
        while True:
            # In turn, which bounds the memory that runs in transit take.
            if not any([await self._try(step, each) for each in self._shards]):
                await alarm.sleep(min(self._pause_after(step), _LONGEST_PAUSE))

    def _pause_after(self, step: Step) -> float:
        if failures := self._failures[step]:
            return _USUAL_PAUSE * failures / len(self._shards)
        if step == self._archive:
            is_filling = max(self._fullness.values()) > _CROWDED / 2
            wanted = 0 if is_filling else min(self._settings.after_ms / 1000, _USUAL_PAUSE)
            return max(wanted, _SHORTEST_PAUSE)
        if step == self._collect:
            return max(self._settings.grace_ms / 1000, _USUAL_PAUSE)
        return _USUAL_PAUSE if step == self._wake else _LONGEST_PAUSE

    async def _try(self, step: Step, shard: Shard) -> bool:
        try:
            await self._adopt()
            found = not shard.is_failing and await step(shard)
        except _FAILURES as error:
            self._failures[step] += 1
            self._complain(step.__name__, error)
            return False
        self._failures[step] = 0
        return found

    def _complain(self, subject: str, error: BaseException) -> None:
        if self._loop.time() >= self._complained_at.get(subject, 0):
            self._complained_at[subject] = self._loop.time() + _COMPLAINT_SECONDS
            log.error("archiving_failed", archive=self._objects.name, error=str(error))

    async def _adopt(self) -> None:
        async with self._adopting:
            self._identity = self._identity or await adopt(self._shards, self._objects)

    async def _survey(self, shard: Shard) -> archiving.ArchiveSurvey:
        """A Redis that has lost all its data gets a new identity, which spares the old objects."""
        survey = await archiving.survey(shard, self._settings)
        self._fullness[shard] = survey.fullness
        while survey.identity != self._identity:
            self._identity = ""
            await self._adopt()
            if survey.identity not in ("", self._identity):
                raise ConfigurationError("the namespace's shards have different archives.")
            await archiving.record_identity(shard, self._identity)
            survey = await archiving.survey(shard, self._settings)
        return survey

    async def _each(self, work: Callable[[str], Awaitable[None]], names: list[str]) -> bool:
        """One that fails is tried again later, and holds up no other."""
        self._busy += 1
        try:
            outcomes = await asyncio.gather(*map(work, names), return_exceptions=True)
        finally:
            self._busy -= 1
        for error in filter(None, outcomes):
            if None not in outcomes or not isinstance(error, _FAILURES):
                raise error
            self._complain("some", error)
        return bool(names)

    async def _wake(self, shard: Shard) -> bool:
        survey = await self._survey(shard)
        if not survey.due_to_wake or (survey.fullness > _NEARLY_FULL and survey.resting):
            return False
        await self._objects.verify(survey.identity)
        run_ids = await archiving.take_due(shard, "waking", 0, _RUNS_AT_ONCE)
        return await self._each(partial(archiving.wake, shard), run_ids)

    async def _archive(self, shard: Shard) -> bool:
        survey, rested_ms = await self._survey(shard), self._settings.after_ms
        if survey.fullness > _CROWDED and survey.resting:
            rested_ms = min(rested_ms, _MOMENT_MS)
        elif not survey.backlog:
            return False
        await self._objects.verify(survey.identity)
        claim, run_ids = await archiving.take_resting(shard, rested_ms, _RUNS_AT_ONCE)
        return await self._each(partial(self._move, shard, survey.identity, claim), run_ids)

    async def _move(self, shard: Shard, identity: str, claim: str, run_id: str) -> None:
        """Large runs go one at a time, to bound the worker's memory."""
        try:
            await self._move_up_to(_LARGE_RUN_BYTES, shard, identity, claim, run_id)
        except LimitExceeded:
            async with self._large_turn:
                await self._move_up_to(limits.BUNDLE_BYTES, shard, identity, claim, run_id)

    async def _move_up_to(
        self, most_bytes: int, shard: Shard, identity: str, claim: str, run_id: str
    ) -> None:
        """One that cannot be exported keeps its claim, and so goes to the back."""
        exported = None
        with contextlib.suppress(RunNotFound):
            exported = await moving.try_export(self._runtime, run_id, most_bytes)
        if not exported:
            await archiving.give_up(shard, run_id, claim, self._settings.grace_ms)
            return
        data, version = exported
        try:
            await self._objects.put(identity, f"{run_id}/{claim}", data)
        except _FAILURES:
            await archiving.give_up(shard, run_id, claim, self._settings.grace_ms)
            raise
        await archiving.archive(shard, run_id, claim, version, bundles.digest(data), len(data))

    async def _collect(self, shard: Shard) -> bool:
        survey, grace_ms = await self._survey(shard), self._settings.grace_ms
        if not survey.collectable:
            return False
        await self._objects.verify(survey.identity)

        async def delete(name: str) -> None:
            await self._objects.delete(survey.identity, name)
            await archiving.forget_garbage(shard, [name])

        names = await archiving.take_due(shard, "garbage", grace_ms, _OBJECTS_AT_ONCE)
        return await self._each(delete, names)

    async def _offer_old_runs(self, shard: Shard) -> bool:
        """Look once through the runs that came to rest before there was an archive."""
        if (cursor := await archiving.progress(shard, "old_runs")) == _DONE:
            return False
        await self._survey(shard)
        items, cursor = await index.runs_before(shard, cursor, _OFFERED_AT_ONCE)
        await archiving.offer(shard, [item.id for item in items])
        await archiving.note_progress(shard, "old_runs", cursor or _DONE)
        return True

    async def _find_orphans(self, shard: Shard) -> bool:
        """Redis notes each object before it is stored, but forgets some if it loses writes."""
        if shard.now_ms < int(await archiving.progress(shard, "orphans") or 0):
            return False
        await self._objects.verify(identity := (await self._survey(shard)).identity)

        async def search(_: str) -> None:
            # If this worker stops, another begins again.
            await archiving.note_progress(shard, "orphans", shard.now_ms + _ORPHAN_SEARCH_MS // 24)
            async for names in self._objects.names(identity, f"{shard.number:02x}"):
                await archiving.note_orphans(shard, names)
            await archiving.note_progress(shard, "orphans", shard.now_ms + _ORPHAN_SEARCH_MS)

        return await self._each(search, [identity])
