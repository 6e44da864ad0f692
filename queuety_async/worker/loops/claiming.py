"""Claim as many tasks as the worker has free slots, from the shards that have work.

There is no loop to poll: a hint, a freed slot or a reply schedules the next claim.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec

from queuety_async.model.logs import log
from queuety_async.store.operations import tasks
from queuety_async.store.operations.tasks import Claim, Claims
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import FRONT, Lane, RunTask, run_task
from queuety_async.worker.core import WorkerCore
from queuety_async.worker.loops.floods import Floods
from queuety_async.worker.loops.prefetching import Prefetcher
from queuety_async.worker.tasks.action import ActionWork
from queuety_async.worker.tasks.branch import BranchWork
from queuety_async.worker.tasks.job import JobWork
from queuety_async.worker.tasks.step import StepWork
from queuety_async.worker.tasks.task import Task
from queuety_async.worker.tasks.verdict import VerdictTask

_MOST_QUEUES, _MOST_TASKS, _MOST_READ_AHEAD = 32, 500, 4000
# How long a worker that has taken its share of a burst leaves the rest to others.
_YIELD_SECONDS = 0.05
_read_text = msgspec.msgpack.Decoder(str).decode


class _Source:
    """What the worker knows of one shard. `ready` has the queues that may have work, in turn."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.ready: dict[str, None] = {}
        self.passed = [-1] * FRONT
        self.token = ""
        self.claiming = False
        self.sharing = True
        self.yielding: asyncio.TimerHandle | None = None
        # How many to claim beyond the free slots, while nearly all are part of a flood.
        self.read_ahead = 0

    def is_reading_ahead(self) -> bool:
        return bool(self.read_ahead and self.claiming)


class Claimer:
    def __init__(self, core: WorkerCore, may_claim: Callable[[], bool]) -> None:
        self._core = core
        self._may_claim = may_claim
        self._sources = [_Source(shard) for shard in core.store.shards]
        self._turns = deque(self._sources)
        self._reserved = 0
        self._scheduled = False
        self.stopped = False
        self.prefetcher = Prefetcher(core, may_claim)
        self.floods = [Floods(core, each.shard, each.is_reading_ahead) for each in self._sources]
        core.note_parked += (floods.note_parked for floods in self.floods)

    @property
    def is_quiet(self) -> bool:
        busy = any(source.claiming or source.ready for source in self._sources)
        return not (busy or self.prefetcher.waiting or any(floods.known for floods in self.floods))

    def leased(self, shard: Shard, token: str, ready_lanes: Iterable[str]) -> None:
        self._sources[shard.number].token = token
        self.hear(shard, ready_lanes)

    def hear(self, shard: Shard, ready_lanes: Iterable[str]) -> None:
        ready = self._sources[shard.number].ready
        for lane in map(Lane, ready_lanes):
            if self._serves(lane):
                ready[lane.source] = None
        self._claim()

    def _serves(self, lane: Lane) -> bool:
        name, needed = lane.queue, lane.needs
        served = self._core.settings.queues
        if served is not None and name not in served:
            return False
        return not (needed and self._core.runtime.registry.lacks(needed))

    def poke(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._core.loop.call_soon(self._claim)

    def _claim(self) -> None:
        self._scheduled, core = False, self._core
        if self.prefetcher.waiting:
            self.prefetcher.fill_slots()
        concurrency = core.settings.concurrency + self.prefetcher.room()
        free = concurrency - len(core.running) - self._reserved
        if free <= 0 or self.stopped:
            return
        hungry = [s for s in self._turns if s.ready and not s.claiming and s.token == core.token]
        if not hungry or not self._may_claim():
            return
        if len(self._sources) > 1:
            # A shard that stops answering keeps the slots of its claim, so it never gets them all.
            hungry = [s for s in hungry if not s.shard.is_failing]
            most = max(1, concurrency // 4)
        else:
            most = _MOST_TASKS
        for source in hungry:
            count = min(free, most, _MOST_TASKS)
            if count > 0:
                free -= count
                self._request(source, count)

    def _request(self, source: _Source, count: int) -> None:
        # Taken off the list now, so that a hint that comes before the reply puts them back.
        queues = list(itertools.islice(source.ready, min(count * 4, _MOST_QUEUES)))
        for queue in queues:
            del source.ready[queue]
        source.claiming = True
        self._reserved += count
        if self._turns[-1] is not source:
            self._turns.remove(source)
            self._turns.append(source)
        if source.yielding:
            source.yielding.cancel()
        wanted = count + source.read_ahead
        reply = tasks.claim(
            source.shard,
            source.token,
            wanted,
            queues,
            source.passed,
            bool(source.ready),
            source.sharing,
        )
        source.sharing = True
        reply.add_done_callback(partial(self._receive, source, source.token, count))

    def _receive(
        self, source: _Source, token: str, count: int, reply: asyncio.Future[Claims | None]
    ) -> None:
        source.claiming = False
        self._reserved -= count
        if reply.exception() and not self.stopped:
            # It may have claimed entries that we never saw; giving up the lease hands them on.
            log.error("claim_failed", shard=source.shard.number, error=str(reply.exception()))
            source.token = ""
            self._core.loop.call_later(1, self._core.lose_lease, token)
        if reply.exception() or self.stopped:
            return None
        found = reply.result()
        if found is None:
            return self._core.lose_lease(token)
        source.passed = found.passed
        if found.still_ready:
            served = {claim.lane.source for claim in found.claims}
            source.ready.update(dict.fromkeys(sorted(found.still_ready, key=served.__contains__)))
        if token == self._core.token:
            self._start_all(source, found.claims, count)
        if found.left_for_others and not source.read_ahead:
            source.yielding = self._core.loop.call_later(_YIELD_SECONDS, self._take_rest, source)
            return None
        return self.poke()

    def _take_rest(self, source: _Source) -> None:
        source.sharing = False
        self._claim()

    def _start_all(self, source: _Source, claims: list[Claim], slots: int) -> None:
        floods = self.floods[source.shard.number]
        claimed = [task for claim in claims for task in self._tasks(source.shard, claim, floods)]
        source.read_ahead = 0
        if floods.known:
            total = sum(len(claim.entries) for claim in claims)
            if len(claimed) <= total // 10 and not floods.is_full:
                source.read_ahead = min(4 * total, _MOST_READ_AHEAD)
        for task in claimed[slots:]:
            task.hand_back()
        del claimed[slots:]
        self.prefetcher.take(source.shard, claimed, slots)

    def _tasks(self, shard: Shard, claim: Claim, floods: Floods) -> list[Task]:
        core, lane, budgeted = self._core, claim.lane, claim.budgeted
        made: list[Any] = []
        may_set_aside = floods.known and not claim.resumptions
        detailed = dict(claim.details)
        task: Task
        for position, (entry, packed_ref, spec, action_input) in enumerate(
            itertools.zip_longest(claim.entries, claim.refs, claim.specs, claim.action_inputs), 1
        ):
            try:
                ref = _read_text(packed_ref)
            except ValueError:
                ref = ""
            if "/" in ref and (of_run := run_task(ref)):
                task = _kind_of(of_run)(core, shard, lane, entry, ref, budgeted)
                task.run_task = of_run
                task.action_input = action_input
            elif (
                may_set_aside
                and spec
                and position not in detailed
                and floods.set_aside(lane, entry, ref, spec)
            ):
                continue
            else:
                task = JobWork(core, shard, lane, entry, ref, budgeted)
                task.stored_spec = spec
                if position in detailed:
                    task.stored_detail = detailed[position]
            made.append(task)
        for position, resumption in claim.resumptions:
            made[position - 1].resume(resumption)
        return made


def _kind_of(task: RunTask) -> type[Task]:
    if task.fencing_token is None:
        return VerdictTask
    return BranchWork if task.seat is not None else StepWork if task.in_workflow else ActionWork
