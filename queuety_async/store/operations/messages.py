"""What Python hands to the Lua kernel about runs, and the replies that it gets back."""

from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from queuety_async.model.codec import Fields
from queuety_async.model.enums import RejectReason
from queuety_async.model.updates import Changes
from queuety_async.store.operations.views import NO_TOPIC, Question, RunView


class Envelope(msgspec.Struct, omit_defaults=True, gc=False):
    """An event on its way. `carrier` is the sender's trace context.

    One that is an effect has its `sender`, from `ids.owner`, until it arrives. For
    `awaited`, see `send_event.lua`.
    """

    event: str
    payload: Fields
    id: str | None = None
    visit: int | None = None
    carrier: str | None = None
    sender: str | None = None
    awaited: bool = False


class Listener(msgspec.Struct, omit_defaults=True):
    """A run to be told of another's end. The other is cancelled with it if `attached`.

    With a `fencing_token`, that end is the outcome of the branch `index`.
    """

    id: str
    on_done: str | None = None
    on_failed: str | None = None
    attached: bool = False
    carrier: str | None = None
    fencing_token: int | None = msgspec.field(default=None, name="permit")
    index: int | None = None


class ChartStart(msgspec.Struct, omit_defaults=True):
    leaves: list[str]
    history: dict[str, list[str]] | None = None
    causes: dict[str, tuple[str, Fields]] | None = None


class Start(msgspec.Struct, omit_defaults=True, gc=False):
    """See `starting.lua`."""

    definition: str
    state: str
    data: Fields
    key: str | None = None
    carrier: str | None = None
    listener: Listener | None = None
    open_keys: list[str] | None = None
    cause: str | None = None
    cause_payload: Fields | None = None
    awaited: dict[str, bool] | None = None
    resting: bool = False
    chart: ChartStart | None = None


class Verdict(msgspec.Struct, omit_defaults=True):
    """The answer to a `Question`. Each of `guards` is (name, allowed) or (name, False, error).

    `changes` are what its `update=` returned, and `progress` is that of the `Remains` it read.
    `needs_state` is the edition of the state that this process has, or empty text.
    """

    rev: int
    envelope: int
    guards: list[tuple[Any, ...]]
    choice: int | None = None
    payload: Fields | None = None
    reason: RejectReason | None = None
    detail: str | None = None
    needs_state: str | None = None
    needs_remains: bool = False
    changes: Changes | None = None
    progress: str | None = None
    topic: msgspec.Raw = NO_TOPIC


class Carried(msgspec.Struct):
    name: str
    timers: list[int]


class Migration(msgspec.Struct, omit_defaults=True):
    """See `migrate_run.lua`."""

    rev: int
    definition: str
    targets: list[str]
    carried: dict[str, Carried]
    changes: Changes
    history: dict[str, list[str]] | None = None
    awaited: dict[str, bool] | None = None
    owners: dict[str, str] | None = None
    dry_run: bool = False


class Effect(NamedTuple):
    """See `effects.lua`."""

    kind: Literal["send", "start", "enqueue", "listen"]
    target: str
    body: Any


class TaggedReply(msgspec.Struct, array_like=True, gc=False):
    pass


class Accepted(TaggedReply):
    """`number` is the id of the envelope's `event_received`."""

    number: int


class Applied(Accepted, tag="applied"):
    pass


class Queued(Accepted, tag="queued"):
    pass


class Duplicate(Accepted, tag="duplicate"):
    pass


class Rejection(TaggedReply, tag="rejected"):
    reason: RejectReason
    detail: str
    view: RunView


class Asked(TaggedReply, tag="question"):
    question: Question


class Missing(TaggedReply, tag="not_found"):
    is_workflow: bool


class Started(TaggedReply, tag="started"):
    pass


class Exists(TaggedReply, tag="exists"):
    run_id: str


class Undefined(TaggedReply, tag="undefined"):
    pass


class Committed(TaggedReply, tag="committed"):
    pass


class Stale(TaggedReply, tag="stale"):
    """The task was interrupted or cancelled, or another attempt committed it."""


class LeaseLost(TaggedReply, tag="lease_lost"):
    pass


# Which questions a sender can answer.
Judges: TypeAlias = Literal["all", "no_code"] | None
Delivery: TypeAlias = Applied | Queued | Duplicate | Rejection | Asked | Missing
Fenced: TypeAlias = Committed | Stale | LeaseLost
