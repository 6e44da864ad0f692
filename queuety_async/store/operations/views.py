"""What the Lua kernel says about a run."""

from typing import Any

import msgspec

from queuety_async.model.codec import Fields
from queuety_async.model.enums import ENDED

NO_TOPIC = msgspec.Raw()


class Head(msgspec.Struct):
    """The stored head of a run: these values, packed end to end. Only Lua reads it."""

    state_name: str
    status: str
    visit: int
    rev: int
    fencing_token: int
    events: int
    records: int
    snapshot: int
    weight: int
    updated: int
    entered_ago: int
    waited: bytes
    more: dict[str, Any]


class ChartView(msgspec.Struct, array_like=True):
    """By active state, its visit and when it was entered; and those whose actions are not over."""

    visits: dict[str, int]
    entered_ms: dict[str, int]
    acting: list[str]


class RunView(msgspec.Struct, array_like=True, gc=False):
    """`status` is as stored. `parts` is empty unless the state was asked for."""

    id: str
    definition: str
    state_name: str
    status: str
    visit: int
    rev: int
    events: int
    stamp: str
    updated_ms: int
    entered_ms: int
    action_pending: bool
    parts: list[str] = []
    key: str = ""
    error: str = ""
    parent: str = ""
    cancelling: bool = False
    has_artifacts: bool = False
    chart: ChartView | None = None

    @property
    def data(self) -> str:
        """The state's JSON."""
        return "".join(self.parts)

    @property
    def active(self) -> list[str]:
        """The active states, in no order."""
        return [*self.chart.visits] if self.chart else [self.state_name]

    @property
    def acting(self) -> list[str]:
        """The states whose actions are due or going, or are to be retried."""
        if self.chart:
            return self.chart.acting
        return [self.state_name] if self.action_pending or self.status == "failed" else []

    def visit_of(self, state: str) -> int:
        return self.chart.visits[state] if self.chart else self.visit

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


class Remains(msgspec.Struct, array_like=True):
    """What an action leaves when it is cut off (`interruptions.lua`).

    The chunks of the last `attempt` that streamed lie between the two counts. `saved` has the keys
    and JSON of its `once` results. `visit` is 0 if no action was cut off.
    """

    visit: int
    attempt: int
    chunks_before: int
    chunks_after: int
    saved: list[str]
    progress: str


class StoredState(msgspec.Struct, array_like=True):
    """A large state, as the fields that differ from the edition `since`, or all (`editions.lua`).

    False is the value of a field that is gone. `gaps` has each long list's key, and how many of its
    segments were left out. `unsaved` are the changes of the commit that a question is about.
    """

    edition: str
    since: str
    fields: list[Any]
    gaps: list[tuple[str, int]]
    generation: int
    unsaved: list[Any]


class Question(msgspec.Struct, array_like=True):
    """Which of the transitions with these `numbers` takes the event? Only Python can say.

    `envelope` is the number of the envelope (`mailbox.lua`), or 0 for an action's own event.
    `owned` has the state's values that a merge would contest (`payloads.lua`). In a chart, the
    transitions are those of `source`, and the verdict must return the `topic` (`selection.lua`).
    """

    view: RunView
    event: str
    payload: Fields
    envelope: int
    numbers: list[int]
    owned: Fields = []
    source: str = ""
    topic: msgspec.Raw = NO_TOPIC
    stored: StoredState | bool = False
    remains: Remains | None = None
