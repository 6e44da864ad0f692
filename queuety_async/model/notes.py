"""The stored form of a timeline: one record a commit, holding a note for each thing that happened.

Lua writes these (`timeline.lua`). Empty text stands for "none", because a Lua array
cannot hold nil. A note is one event, except that `Guarded` is two, and `Snapshot`, `Checkpoint`,
`Settled` and `Quiet` are none.
"""

from typing import TypeAlias

import msgspec

from queuety_async.model.codec import Fields
from queuety_async.model.updates import Changes


class Note(msgspec.Struct, array_like=True):
    pass


class ChartSnapshot(msgspec.Struct, array_like=True):
    """Each of `causes` is the state of an action that is not over, and an event and payload."""

    visits: dict[str, int]
    causes: list[tuple[str, str, Fields]]
    history: dict[str, list[str]] = {}


class Move(msgspec.Struct, array_like=True):
    """What a chart's transition did. `stopped` has the states whose actions it cut off.

    Several transitions may be taken together, and one of them `is_last`.
    """

    exited: list[str]
    entered: list[str]
    stopped: list[str] = []
    jobs: list[str] = []
    eventless: bool = False
    is_last: bool = True
    remembered: dict[str, list[str]] = {}


class Snapshot(Note, tag="snapshot"):
    """All that a replay needs in order to start here.

    `parts` join to the state's JSON, and `open_keys` are those that senders may replace. `resting`
    says that the visit's action is over; until then, `cause` is the event that led to it.
    """

    definition: str
    state: str
    visit: int
    parts: list[str]
    open_keys: list[str]
    resting: bool
    cause: str = ""
    cause_payload: Fields = []
    chart: ChartSnapshot | None = None


class Checkpoint(Snapshot, tag="landmark"):
    """A snapshot with no state. Each record whose index is a multiple of `RECORDS_A_CHECKPOINT` is
    one, so that a reader who wants no state need not go back to a snapshot, which may be far off.
    """


class Started(Snapshot, tag="started"):
    pass


class Migrated(Snapshot, tag="migrated"):
    pass


class Received(Note, tag="received"):
    """`payload` is False if it has yet to pass a schema; a later note then has it."""

    event: str
    payload: Fields | bool
    event_id: str


class Rejected(Note, tag="rejected"):
    """`envelope` is the id of the `Received` event. A queued event's payload is repeated here."""

    event: str
    reason: str
    detail: str
    envelope: int
    payload: Fields | None = None


class Guarded(Note, tag="guarded"):
    guard: str
    event: str
    allowed: bool
    error: str = ""


class Transitioned(Note, tag="transitioned"):
    """`payload` is True if it is that of the last `Received` or `Completed` note.

    `envelope` is the id of the `Received` event, or 0.
    `merge` is "", "merge", or the quoted key of the list that the payload is appended to. A merge
    takes only the quoted `keys`, if they are a list. The `changes` of an `update=` follow it.
    """

    target: str
    event: str
    name: str
    envelope: int
    merge: str
    payload: Fields | bool
    keys: list[str] | str | None = None
    changes: Changes | bool | None = None
    move: Move | None = None

    @property
    def entered(self) -> list[str]:
        return self.move.entered if self.move else [self.target] if self.target else []


class Enqueued(Note, tag="enqueued"):
    pass


class Began(Note, tag="began"):
    attempt: int
    ago_ms: int


class Completed(Note, tag="completed"):
    """`report` is the JSON of what the attempt logged and traced."""

    attempt: int
    duration_us: int
    changes: Changes
    event: str
    report: str


class Failed(Note, tag="failed"):
    attempt: int
    duration_us: int
    error: str
    report: str


class Interrupted(Note, tag="interrupted"):
    attempt: int
    reason: str


class StatusChanged(Note, tag="status"):
    """`change` is a run's stored status, or "paused", "resumed" or "retried"."""

    change: str
    error: str = ""


class TimerFired(Note, tag="timer"):
    job_id: str


class Branch(Note, tag="branch"):
    """`status` is "succeeded", "failed" or "retrying"; `json` is the output or the error."""

    index: int
    status: str
    json: str
    attempt: int
    duration_us: int
    cost: int
    report: str


class Quiet(Note, tag="quiet"):
    """A note about a generated state, which replay needs and users do not see."""

    note: Transitioned | Enqueued | Began | Completed


class InState(Note, tag="in"):
    """A note about one of a chart's active states."""

    state: str
    note: Transitioned | Enqueued | Began | Completed | Failed | Interrupted | TimerFired

    def __post_init__(self) -> None:
        """A move is not stored if all that it did was to go from this leaf to its target."""
        if isinstance(self.note, Transitioned) and not self.note.move:
            entered = self.note.entered
            self.note.move = Move([self.state] if entered else [], entered)


class Settled(Note, tag="settled"):
    """A chart has taken all the transitions that it can, and these states' actions are going."""

    acting: list[str]


AnyNote: TypeAlias = (
    Snapshot
    | Checkpoint
    | Started
    | Migrated
    | Received
    | Rejected
    | Guarded
    | Transitioned
    | Enqueued
    | Began
    | Completed
    | Failed
    | Interrupted
    | StatusChanged
    | TimerFired
    | Branch
    | Quiet
    | InState
    | Settled
)


_EVENT_COUNTS: dict[type, int] = {Snapshot: 0, Checkpoint: 0, Quiet: 0, Settled: 0, Guarded: 2}


def event_count(note: Note) -> int:
    return _EVENT_COUNTS.get(type(note), 1)


def unwrapped(note: Note) -> Note:
    return note.note if isinstance(note, InState) else note


class Record(msgspec.Struct, array_like=True):
    """`before` counts the events of earlier records; `snapshot` indexes the one to replay from."""

    before: int
    at_ms: int
    snapshot: int
    notes: list[AnyNote]


class ChunkPack(msgspec.Struct, array_like=True):
    """Chunks that followed `before` events and `earlier` chunks. `index` is a branch or False.

    Each of `texts` is text, or the kind and JSON of a value that was emitted.
    """

    before: int
    visit: int
    attempt: int
    earlier: int
    index: int | bool
    stored: list[str | tuple[str, str]] | str

    @property
    def texts(self) -> list[str | tuple[str, str]]:
        """A pack of short texts is stored as their lengths and one text (`chunks.lua`)."""
        if isinstance(self.stored, str):
            lengths, _, joined = self.stored.encode().partition(b"\x7f")
            self.stored, start, end = [], 0, 0
            for digit in (each for pair in lengths for each in divmod(pair, 11)):
                end += digit
                if digit < 10:
                    self.stored.append(joined[start:end].decode())
                    start = end
        return self.stored
