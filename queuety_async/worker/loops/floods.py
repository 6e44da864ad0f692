"""Read past a flood of jobs that all wait for the same budgets, to reach the work behind it.

Putting a job in line costs several times what claiming it does. So once many alike are parked,
the worker claims beyond its slots, sets aside each job like them, and parks those afterwards.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import msgspec

from queuety_async.model import codec
from queuety_async.model.policy import Need
from queuety_async.store.operations import budgets, jobs, tasks
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import Lane
from queuety_async.worker.core import WorkerCore

_PARKED_UNTIL_FLOOD, _MOST_COUNTED = 200, 1000
_PAGE, _MOST_ASIDE = 500, 200_000


def _likeness(spec: jobs.Spec, keys: tuple[str, ...]) -> Hashable:
    arguments = codec.decode_members(spec.arguments)
    return spec.handler, repr(spec.policy), *[bytes(arguments.get(key, b"")) for key in keys]


@dataclass
class _Flood:
    needs: tuple[Need, ...]
    # Each job's entry, then its ref.
    aside: list[str] = field(default_factory=list)


class Floods:
    """Of one shard. `is_reading_on` says whether the claimer is still finding more."""

    def __init__(self, core: WorkerCore, shard: Shard, is_reading_on: Callable[[], bool]) -> None:
        self.known: dict[tuple[Lane, Hashable], _Flood] = {}
        self._core = core
        self._shard = shard
        self._is_reading_on = is_reading_on
        self._keys: dict[str, tuple[str, ...]] = {}
        self._parked = Counter[tuple[Lane, Hashable]]()
        self._token = core.token
        self._found = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return sum(len(flood.aside) for flood in self.known.values()) > 2 * _MOST_ASIDE

    def note_parked(
        self, lane: Lane, spec: jobs.Spec, keys: tuple[str, ...], needs: tuple[Need, ...]
    ) -> None:
        """The job's needs follow from its options and from the arguments at `keys`."""
        if len(self._parked) > _MOST_COUNTED:
            self._parked.clear()
        kind = lane, _likeness(spec, keys)
        self._parked[kind] += 1
        if self._parked[kind] < _PARKED_UNTIL_FLOOD or kind in self.known:
            return
        if not self.known:
            self._token, self._keys = self._core.token, {}
        if self._keys.setdefault(spec.handler, keys) == keys:
            self.known[kind] = _Flood(needs)
            self._found.set()

    def set_aside(self, lane: Lane, entry: str, ref: str, stored: msgspec.Raw) -> bool:
        try:
            spec = jobs.read_spec(stored)[1]
            flood = self.known.get((lane, _likeness(spec, self._keys.get(spec.handler, ()))))
        except ValueError:
            return False
        if flood is None or self._token != self._core.token:
            return False
        flood.aside += entry, ref
        return True

    async def run(self) -> None:
        while True:
            await self._found.wait()
            await asyncio.sleep(0.02)
            while self.known and (self.is_full or not self._is_reading_on()):
                await self._park_a_page()
            if not self.known:
                self._found.clear()

    async def _park_a_page(self) -> None:
        kind, flood = next(iter(self.known.items()))
        lane, token = kind[0], self._token
        page, flood.aside = flood.aside[: 2 * _PAGE], flood.aside[2 * _PAGE :]
        if not page or token != self._core.token:
            del self.known[kind], self._parked[kind]
            return None
        pairs = list(zip(page[::2], page[1::2], strict=True))
        try:
            admission = await budgets.join_wait_queue(
                self._core.store.shards[0], token, flood.needs, lane, pairs
            )
        except Exception:
            self._core.lose_lease(token)
            raise
        if admission is None:
            return self._core.lose_lease(token)
        for entry, ref in pairs:
            resumption = f"0,{lane.priority},{entry}"
            if admission.never_fits:
                tasks.release(self._shard, token, lane, entry, ref, "move", lane, resumption)
            else:
                tasks.park(self._shard, token, lane, lane, (entry, ref, resumption))
        return None
