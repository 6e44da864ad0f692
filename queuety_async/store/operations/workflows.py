"""Operations that only workflows use: on branches, kept signals and the pages of large values."""

from asyncio import Future
from collections.abc import Sequence

import msgspec

from queuety_async.model.codec import Fields
from queuety_async.store.operations import effects, runs
from queuety_async.store.operations.actions import Attempt, BranchEnding
from queuety_async.store.operations.messages import Fenced
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Access, Operation


class QueuedEnvelope(msgspec.Struct, array_like=True):
    number: int
    event: str
    at_ms: int
    visit: int
    payload: Fields
    carrier: str
    from_child: bool


class Mail(msgspec.Struct, array_like=True):
    """`seen` is the id of the run's last event. `unfinished` events have more envelopes."""

    seen: int
    envelopes: list[QueuedEnvelope]
    unfinished: list[str]


_MAIL = Operation[Mail | None]("read_mail", Access.READS)
_FINISH_BRANCH = Operation[Fenced]("finish_branch", routes=True, retries_forever=True)
_WRITE_PAGE = Operation[Fenced]("write_page", routes=True, retries_forever=True)


def finish_branch(
    shard: Shard, attempt: Attempt, seat: int, ending: BranchEnding
) -> Future[Fenced]:
    keys, lanes = effects.declare(shard, ending.effects or ())
    keys += shard.keys.run(attempt.id)
    return shard.call(_FINISH_BRANCH, (attempt, seat, ending), keys, (attempt.lane, *lanes))


async def mail(shard: Shard, run_id: str, events: Sequence[str], most: int) -> Mail:
    found = await shard.call(_MAIL, (run_id, events, most), shard.keys.run(run_id))
    return found or Mail(0, [], [])


async def is_kept(shard: Shard, run_id: str, number: int) -> bool:
    """Whether the envelope is in the run's mailbox (`mailbox.lua`)."""
    return await runs.has_side_field(shard, run_id, f"letter:{number}")


def write_page(shard: Shard, attempt: Attempt, field: str, page: str) -> Future[Fenced]:
    keys = shard.keys.run(attempt.id)
    return shard.call(_WRITE_PAGE, (attempt, field, page), keys, (attempt.lane,))
