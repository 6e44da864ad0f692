"""Operations of a worker on a run's action or verdict task."""

from asyncio import Future
from typing import TypeAlias

import msgspec

from queuety_async.model.codec import Fields
from queuety_async.model.enums import RejectReason
from queuety_async.model.updates import Changes
from queuety_async.store.operations import effects
from queuety_async.store.operations.messages import (
    Asked,
    Committed,
    Effect,
    Fenced,
    LeaseLost,
    Rejection,
    Stale,
    TaggedReply,
    Verdict,
)
from queuety_async.store.operations.views import Remains
from queuety_async.store.shard import Shard
from queuety_async.store.transport.batch import Operation


class Attempt(msgspec.Struct, omit_defaults=True, gc=False):
    """See `attempts.lua`."""

    token: str
    lane: str
    entry: str
    id: str
    fencing_token: int
    number: int
    elapsed_us: int
    quiet: bool = False
    branch: int | None = None


class ActionInput(TaggedReply, tag="loaded"):
    definition: str
    state_name: str
    visit: int
    attempts: int
    failures: int
    streamed: int
    parts: list[str]
    event: str
    payload: Fields
    carrier: str
    events: int
    entered_ms: int
    cancelling: bool
    rev: int = 0
    scope: int = 0
    remains: Remains | None = None

    @property
    def data(self) -> str:
        """The state's JSON, or empty text if it was left out."""
        return "".join(self.parts)


class Held(TaggedReply, tag="held"):
    pass


class NotAList(TaggedReply, tag="not_a_list"):
    key: str


class Moved(TaggedReply, tag="moved"):
    pass


class TooLarge(TaggedReply, tag="too_large"):
    pass


class Fan(msgspec.Struct, omit_defaults=True):
    """See `fans.lua`."""

    total: int
    need: int
    tolerate: int
    window: int
    lanes: list[str]
    join: str
    allowance: float
    earlier: int = 0


class BranchOutcome(msgspec.Struct, omit_defaults=True):
    index: int
    status: str
    json: str
    attempt: int
    elapsed_us: int
    cost: int = 0
    report: str | None = None


class BranchEnding(msgspec.Struct, omit_defaults=True):
    """See `finish_branch.lua`."""

    outcome: BranchOutcome | None = None
    retry: tuple[str, str, int] | None = None
    forget: list[str] | None = None
    effects: list[Effect] | None = None


# An envelope's number, with the reason and detail if it is rejected.
Consumed: TypeAlias = tuple[int, RejectReason | None, str]


class ActionResult(msgspec.Struct, omit_defaults=True):
    """See `complete_action.lua`."""

    changes: Changes
    event: str | None = None
    payload: Fields | None = None
    report: str | None = None
    effects: list[Effect] | None = None
    carrier: str | None = None
    target: str | None = None
    error: str | None = None
    fan: Fan | None = None
    seen: int | None = None
    consume: list[Consumed] | None = None
    page: tuple[str, str] | None = None
    rev: int | None = None
    quiet: bool = False


class Failure(msgspec.Struct, omit_defaults=True):
    """See `fail_action.lua`."""

    error: str | None = None
    error_fields: Fields | None = None
    report: str | None = None
    delay_ms: int | None = None


Loading: TypeAlias = ActionInput | Held | Stale
Recording: TypeAlias = Fenced | Held
Completion: TypeAlias = Fenced | Rejection | Asked | NotAList | TooLarge | Moved
Failing: TypeAlias = Fenced | Asked
Judging: TypeAlias = Committed | LeaseLost | Asked

# The length of MessagePack's header for a string of 32 bytes or more, by its first byte.
_STRING_HEADERS = {0xD9: 2, 0xDA: 3}
_read_loaded = msgspec.msgpack.Decoder(ActionInput).decode

_LOAD = Operation[Loading]("load_action", routes=True, retries_forever=True)
_HOLD = Operation[Fenced]("hold_action", routes=True, retries_forever=True)
_RECORD = Operation[Recording]("record_attempt", routes=True, retries_forever=True)
_COMPLETE = Operation[Completion]("complete_action", routes=True, retries_forever=True)
_FAIL = Operation[Failing]("fail_action", routes=True, retries_forever=True)
_JUDGE = Operation[Judging]("judge_run", routes=True, retries_forever=True)


def read_action_input(claimed: msgspec.Raw) -> ActionInput | None:
    """It is packed inside a string (`action_inputs.lua`), and is false if there is none."""
    packed = memoryview(claimed)
    return _read_loaded(packed[_STRING_HEADERS[packed[0]] :]) if len(packed) > 1 else None


def load(
    shard: Shard, run_id: str, fencing_token: int, with_state: bool | None, begun: bool = False
) -> Future[Loading]:
    """If `with_state` is None, the state is left out if it is large.

    `begun` says that a lost worker may have run the handler, so a cancellation must not skip it.
    """
    return shard.call(_LOAD, (run_id, fencing_token, with_state, begun), shard.keys.run(run_id))


def hold(shard: Shard, attempt: Attempt) -> Future[Fenced]:
    return shard.call(_HOLD, (attempt,), shard.keys.run(attempt.id), (attempt.lane,))


def record(shard: Shard, attempt: Attempt, kind: str, *parts: str) -> Future[Recording]:
    return shard.call(_RECORD, (attempt, kind, *parts), shard.keys.run_with_chunks(attempt.id))


def complete(
    shard: Shard, attempt: Attempt, result: ActionResult, verdict: Verdict | None
) -> Future[Completion]:
    keys, lanes = effects.declare(shard, result.effects) if result.effects else ([], [])
    keys += shard.keys.run(attempt.id)
    lanes += result.fan.lanes if result.fan else ()
    return shard.call(_COMPLETE, (attempt, result, verdict), keys, (attempt.lane, *lanes))


def fail(
    shard: Shard, attempt: Attempt, failure: Failure, verdict: Verdict | None
) -> Future[Failing]:
    arguments = (attempt, failure, verdict)
    return shard.call(_FAIL, arguments, shard.keys.run(attempt.id), (attempt.lane,))


def judge(
    shard: Shard, token: str, lane: str, entry: str, run_id: str, verdict: Verdict | None
) -> Future[Judging]:
    arguments = (token, lane, entry, run_id, verdict)
    return shard.call(_JUDGE, arguments, shard.keys.run(run_id), (lane,))
