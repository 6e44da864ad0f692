"""Work out a run's state and place from its stored notes."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import msgspec

from queuety_async.model import codec, notes
from queuety_async.model.codec import Fields
from queuety_async.model.merging import merged_part
from queuety_async.model.table import Definition, State
from queuety_async.model.updates import Changes


class Chart(msgspec.Struct):
    """`causes` has the event and payload that led to each action which is not over."""

    visits: dict[str, int]
    causes: dict[str, tuple[str, Fields]]
    history: dict[str, list[str]]


class Replay:
    """A run as it stood after the notes applied so far. The first note must be a snapshot.

    States share values with each other, so whatever was given out is copied before it changes.
    """

    def __init__(self, definitions: Mapping[str, Definition], with_state: bool = True) -> None:
        self.definitions = definitions
        self.with_state = with_state
        self.definition_id = ""
        self.state_name = ""
        self.visit = 0
        self.data: dict[str, Any] = {}
        self.open_keys: set[str] = set()
        self.chart: Chart | None = None
        self.cause = ""
        # Whether this visit's action is over.
        self.resting = False
        # Whether the next note is a transition that belongs with the last note.
        self.emitting = False
        self.cause_payload: Fields = []
        # How many keys and list items have been copied.
        self.copied = 0
        self._last_payload: Fields = []
        self._public: dict[str, Any] | None = None
        self._own_lists: set[str] = set()

    @property
    def definition(self) -> Definition:
        return self.definitions[self.definition_id]

    @property
    def state(self) -> State:
        return self.definition.by_name[self.state_name]

    @property
    def active(self) -> list[str]:
        return [*self.chart.visits] if self.chart else [self.state_name]

    def public_state(self) -> dict[str, Any]:
        if self._public is None:
            self._public = codec.public(self.data)
            self._own_lists.clear()
            self.copied += len(self._public)
        return self._public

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
                    self.data, self._public = codec.decode("".join(note.parts)), None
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
                    self._change(note.changes)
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
                    self._change(note.changes)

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
            return self._extend(codec.decode(note.merge), [members])
        members = merged_part(members, not note.keys or tuple(map(codec.decode, note.keys)))
        self.open_keys.update(key for key in members if self.data.get(key) is None)
        return self._assign(members)

    def _assign(self, members: dict[str, Any]) -> None:
        if members:
            self.data.update(members)
            self._own_lists.difference_update(members)
            self._public = None

    def _extend(self, key: str, items: list[Any] | str) -> None:
        if key not in self._own_lists and not isinstance(items, str):
            self.data[key] = list(self.data.get(key) or ())
            self._own_lists.add(key)
            self.copied += len(self.data[key])
        self.data[key] += items
        self.open_keys.discard(key)
        self._public = None

    def _change(self, changes: Changes) -> None:
        assigned = codec.from_fields(changes.assign)
        self.open_keys.difference_update(assigned)
        self._assign(assigned)
        for key, items in codec.from_fields(changes.extend).items():
            self._extend(key, items)
        for key in map(codec.decode, changes.remove):
            self.data.pop(key, None)
            self._own_lists.discard(key)
            self._public = None
