"""The steps of erasing runs, each of which is safe to repeat (`lua/runs/erasing`)."""

import asyncio
import contextlib
from collections.abc import Sequence

from queuety_async.store.operations import jobs
from queuety_async.store.shard import TEXTS, Shard
from queuety_async.store.task_names import FRONT, lane_of
from queuety_async.store.transport.batch import Access, Operation

_PAGE = 200
_SEAL = Operation[int | None]("seal_run", routes=True)
_ERASE_RUN = Operation[bool]("erase_run", routes=True)
_LIST = Operation[list[str]]("list_belongings", Access.READS)
_ERASE = Operation[bool]("erase_belonging", routes=True)
_FORGET = Operation[str]("forget_replies")


def seal(shard: Shard, run_id: str, visit: int | None = None) -> asyncio.Future[int | None]:
    return shard.call(_SEAL, (run_id, visit), shard.keys.run(run_id))


async def under(shard: Shard, root_id: str) -> list[str]:
    """The runs on this shard that `descendants.lua` lists."""
    start, found = f"under\n{root_id}\n", [""]
    while page := await shard.read(
        TEXTS, "ZRANGE", "index", f"({start}{found[-1]}", f"({start}~", "BYLEX", "LIMIT", 0, _PAGE
    ):
        found += (member.removeprefix(start) for member in page)
    return found[1:]


async def erase_run(shard: Shard, run_id: str) -> None:
    while not await shard.call(_ERASE_RUN, (run_id,), shard.keys.run_with_chunks(run_id)):
        pass


async def erase_belongings(shard: Shard, run_ids: Sequence[str]) -> bool:
    """Returns whether the runs had any on this shard."""
    had_any = False
    while found := await shard.call(_LIST, (run_ids, _PAGE)):
        await asyncio.gather(*(_erase_belonging(shard, each) for each in found))
        had_any = True
    return had_any


async def _erase_belonging(shard: Shard, identifier: str) -> None:
    terms = jobs.Terms(lane=lane_of(0, ""))
    if stored := await jobs.read(shard, identifier):
        with contextlib.suppress(ValueError):
            terms = jobs.Terms.of(jobs.read_spec(stored.spec)[1])
    keys, lanes = (shard.keys.side(identifier),), (terms.lane, terms.lane.at(FRONT))
    await shard.call(_ERASE, (identifier, terms), keys, lanes)


async def forget_replies(shard: Shard, run_ids: Sequence[str]) -> None:
    await shard.for_each_page(_FORGET, dict.fromkeys(run_ids, True))
