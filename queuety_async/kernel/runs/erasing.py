"""Erase a run with its descendants, and all that they have outside their own keys.

Runs are sealed from the top down, so that the family stops growing, and deleted last, from the
bottom up. So whatever a failure leaves can still be reached from the first run.
"""

from collections.abc import Iterator, Sequence

from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs import control, finding, statuses
from queuety_async.kernel.runtime import Runtime
from queuety_async.model.errors import RunNotFound
from queuety_async.store.operations import archiving, erasing, relaying

_PAGE = 500


def _pages(run_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (run_ids[first : first + _PAGE] for first in range(0, len(run_ids), _PAGE))


async def erase(runtime: Runtime, run_id: str, if_visit: int | None) -> None:
    shard_of = runtime.shard_of_run
    if identity := await archiving.identity(shard_of(run_id)):
        await runtime.store.archive.verify(identity)
    while True:
        visit = await erasing.seal(shard_of(run_id), run_id, control.checked_visit(if_visit))
        if visit is None:
            raise RunNotFound(run_id)
        if if_visit in (None, visit):
            break
        control.require_visit(*await statuses.read_run(runtime, run_id), if_visit)
    with Partly(done=True) as partly:
        generations = await _seal_descendants(runtime, partly, run_id)
        family = [each for generation in generations for each in generation]
        for page in _pages(family):
            await _erase_belongings(runtime, partly, page)
        for generation in reversed(generations):
            for page in _pages(generation):
                await partly.gather(erasing.erase_run(shard_of(each), each) for each in page)
        if identity:
            partly.advice = "the runs are erased, and workers will delete their archived objects"
            for page in _pages(family):
                await partly.gather(_erase_objects(runtime, identity, each) for each in page)


async def _erase_objects(runtime: Runtime, identity: str, run_id: str) -> None:
    await runtime.store.archive.delete(identity, f"{run_id}/")
    await archiving.forget_garbage(runtime.shard_of_run(run_id), [f"{run_id}/"])


async def _seal_descendants(runtime: Runtime, partly: Partly, run_id: str) -> list[list[str]]:
    """The family by generation, with children that are deleted, since their jobs may not be."""
    shard_of, generations, seen = runtime.shard_of_run, [[run_id]], {run_id}

    def unseen(lists: list[list[str]]) -> list[str]:
        return [each for found in lists for each in found if each not in seen]

    while found := (
        unseen(await _children(runtime, partly, generations[-1]))
        or unseen(await partly.gather(erasing.under(s, run_id) for s in runtime.store.shards))
    ):
        for page in _pages(found):
            await partly.gather(erasing.seal(shard_of(each), each) for each in page)
        generations.append(found)
        seen.update(found)
    return generations


async def _children(runtime: Runtime, partly: Partly, parents: list[str]) -> list[list[str]]:
    # A child may be only a start in its parent's outbox so far.
    sources = set(map(runtime.shard_of_run, parents))
    await partly.gather(relaying.flush(each, runtime.store.shards) for each in sources)
    children = []
    for page in _pages(parents):
        children += await partly.gather(finding.started_by(runtime, each) for each in page)
    return [each for each in children if each]


async def _erase_belongings(runtime: Runtime, partly: Partly, run_ids: Sequence[str]) -> None:
    """A job may make others until it is erased, so this goes on until it finds none."""
    shards, found = runtime.store.shards, [True]
    while any(found):
        await partly.gather(relaying.flush(each, shards) for each in shards)
        found = await partly.gather(erasing.erase_belongings(each, run_ids) for each in shards)
    await partly.gather(erasing.forget_replies(each, run_ids) for each in shards)
