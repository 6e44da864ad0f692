"""Work out a run's state and place from its stored notes."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import msgspec

from queuety_async.model import codec, notes
from queuety_async.model.codec import Fields
from queuety_async.model.data import Data
from queuety_async.model.merging import merged_part
from queuety_async.model.table import Definition, State
from queuety_async.model.updates import Append, Changes


class Chart(msgspec.Struct):
    """`causes` has the event and payload that led to each action which is not over."""

    visits: dict[str, int]
    causes: dict[str, tuple[str, Fields]]
    history: dict[str, list[str]]


class Replay:
    """A run as it stood after the notes applied so far. The first note must be a snapshot."""

    def __init__(self, definitions: Mapping[str, Definition], with_state: bool = True) -> None:
        self.definitions = definitions
        self.with_state = with_state
        self.definition_id = ""
        self.state_name = ""
        self.visit = 0
        self.open_keys: set[str] = set()
        self.chart: Chart | None = None
        self.cause = ""
        # Whether this visit's action is over.
        self.resting = False
        # Whether the next note is a transition that belongs with the last note.
        self.emitting = False
        self.cause_payload: Fields = []
        self._data = Data({})
        self._last_payload: Fields = []

    @property
    def definition(self) -> Definition:
        return self.definitions[self.definition_id]

    @property
    def state(self) -> State:
        return self.definition.by_name[self.state_name]

    @property
    def active(self) -> list[str]:
        return [*self.chart.visits] if self.chart else [self.state_name]

    @property
    def data(self) -> dict[str, Any]:
        return self._data.members

    @property
    def copied(self) -> int:
        return self._data.copied

    def public_state(self) -> dict[str, Any]:
        return self._data.public()

    def members(self, payload: Fields) -> dict[str, Any]:
        """See `Changes.as_payload`."""
        pairs = zip(map(codec.decode, payload[::2]), payload[1::2], strict=True)
        return {
            key: codec.decode(json) if json else copy(self.data.get(key)) for key, json in pairs
        }

    def _payload_of(self, note: notes.Transitioned) -> Fields:
        return self._last_payload if isinstance(note.payload, bool) else note.payload

    def apply(self, note: notes.Note) -> None:
        match note:
            case notes.Quiet():
                self.apply(note.note)
            case notes.InState():
                self.apply(note.note)
                if self.chart and isinstance(note.note, notes.Completed):
                    self.chart.causes.pop(note.state, None)
                    self.cause, self.cause_payload = "", []
            case notes.Checkpoint() if self.with_state:
                pass
            case notes.Snapshot():
                self.definition_id = note.definition
                self.state_name, self.visit = note.state, note.visit
                if self.with_state:
                    self._data = Data(codec.decode("".join(note.parts)), self.copied)
                    self.open_keys = {codec.decode(key) for key in note.open_keys}
                self.cause, self.cause_payload = note.cause, note.cause_payload
                self.resting, self.chart = note.resting, None
                if stored := note.chart:
                    causes = {each[0]: each[1:] for each in stored.causes}
                    self.chart = Chart(stored.visits, causes, stored.history)
            case notes.Received():
                self._last_payload = [] if isinstance(note.payload, bool) else note.payload
            case notes.Transitioned():
                payload = self._payload_of(note)
                if note.merge and self.with_state:
                    self._absorb(note, self.members(payload))
                if isinstance(note.changes, Changes) and self.with_state:
                    self._write(note.changes.as_updates())
                if self.chart and note.move:
                    self._move(self.chart, note.move, note.event, payload)
                elif note.target:
                    self.state_name, self.visit = note.target, self.visit + 1
                    self.cause, self.cause_payload = note.event, payload
                self.resting = not note.target
                self.emitting = note.move is not None and not note.move.is_last
            case notes.Completed():
                self._last_payload, self.resting = note.changes.as_payload(), True
                self.emitting = bool(note.event)
                if self.with_state:
                    self._write(note.changes.as_updates())

    def _move(self, chart: Chart, move: notes.Move, event: str, payload: Fields) -> None:
        if not move.eventless:
            self.cause, self.cause_payload = event, payload
        for name in move.exited:
            del chart.visits[name]
        for name in (*move.exited, *move.stopped):
            chart.causes.pop(name, None)
        for name in move.entered:
            chart.visits[name] = self.visit = self.visit + 1
            if self.definition.by_name[name].action:
                chart.causes[name] = self.cause, self.cause_payload
        chart.history |= move.remembered
        tree = self.definition.tree
        self.state_name = tree.holder(tree.leaves(self.active))

    def _absorb(self, note: notes.Transitioned, members: dict[str, Any]) -> None:
        if note.merge != "merge":
            return self._write({codec.decode(note.merge): Append([members])})
        members = merged_part(members, not note.keys or tuple(map(codec.decode, note.keys)))
        self.open_keys.update(key for key in members if self.data.get(key) is None)
        return self._data.update(members)

    def _write(self, updates: dict[str, Any]) -> None:
        """What is written, and not merged, is no longer for senders to replace."""
        self.open_keys.difference_update(updates)
        self._data.update(updates)
