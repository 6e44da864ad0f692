"""Expand stored notes into the documented timeline events."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from queuety_async.model import codec, notes, rejections
from queuety_async.model.codec import Fields
from queuety_async.model.enums import RejectReason
from queuety_async.model.records import TimelineEvent, moment
from queuety_async.model.replay import Replay
from queuety_async.model.table import Definition
from queuety_async.model.updates import Changes

ATTEMPT_ENDINGS = ("action_completed", "action_failed", "action_interrupted")
_BETWEEN_EVENTS = (notes.Snapshot, notes.Checkpoint, notes.Settled)
EVENT_TYPES = frozenset(
    (
        *(f"machine_{change}" for change in ("started", "waiting", "completed", "failed")),
        *(f"machine_{change}" for change in ("cancelled", "paused", "resumed", "retried")),
        *("machine_migrated", "event_received", "event_rejected", "transitioned", "timer_fired"),
        *("guard_started", "guard_completed", "guard_failed"),
        *("action_enqueued", "action_started", *ATTEMPT_ENDINGS),
    )
)


class _Place(NamedTuple):
    """The state that a note is about, and what led to its action."""

    state: str
    visit: int
    cause: str
    cause_payload: Fields


class Narration(Replay):
    """A replay that also tells each event, with the state before and after it."""

    def __init__(
        self, run_id: str, definitions: Mapping[str, Definition], with_state: bool = True
    ) -> None:
        super().__init__(definitions, with_state)
        self.run_id = run_id
        self.events = 0

    def play(
        self, record: notes.Record, after: int = 0, until: int | None = None
    ) -> Iterator[TimelineEvent]:
        """Apply a record up to the event `until`, and yield its events that follow `after`."""
        self.events = record.before
        for note in record.notes:
            if until is not None and self.events >= until and type(note) not in _BETWEEN_EVENTS:
                return
            first = self.events + 1
            self.events += notes.event_count(note)
            if self.events <= after or self.events < first:
                self.apply(note)
                continue
            # These begin a history, so they are told as seen from after them.
            begins = type(note) in (notes.Started, notes.Migrated)
            if begins:
                self.apply(note)
            before = None if begins else self._shown_state()
            at = self._place(note)
            described = self._describe(notes.unwrapped(note), at, record.at_ms)
            if not begins:
                self.apply(note)
            for number, fields in enumerate(described, first):
                if after < number and (until is None or number <= until):
                    fields.setdefault("created_at", moment(record.at_ms))
                    yield TimelineEvent(
                        id=number,
                        cursor=str(number),
                        machine_id=self.run_id,
                        state_before=before,
                        state_after=self._shown_state(),
                        state_name=at.state,
                        visit=at.visit,
                        **fields,
                    )

    def advance(self, record: notes.Record, until: int) -> None:
        for _ in self.play(record, until, until):
            pass

    def _shown_state(self) -> dict[str, Any] | None:
        return self.public_state() if self.with_state else None

    def _place(self, note: notes.Note) -> _Place:
        if not (self.chart and isinstance(note, notes.InState)):
            return _Place(self.state_name, self.visit, self.cause, self.cause_payload)
        cause = self.chart.causes.get(note.state, ("", []))
        # A transition that is taken together with an earlier one may have lost its source to it.
        return _Place(note.state, self.chart.visits.get(note.state, self.visit), *cause)

    def _describe(self, note: notes.Note, at: _Place, at_ms: int) -> list[dict[str, Any]]:
        """The fields of a note's events, as seen from before the note."""
        fields: dict[str, Any]
        match note:
            case notes.Started():
                fields = {"event": "machine_started", "input": self._shown_state()}
            case notes.Migrated():
                version, digest = self.definition.version, self.definition.hash
                pinned = {"definition_version": version, "definition_hash": digest}
                fields = {"event": "machine_migrated", "output": pinned}
            case notes.Received():
                fields = {"event": "event_received", "event_name": note.event}
                if not isinstance(note.payload, bool):
                    fields["input"] = codec.from_fields(note.payload)
                fields["context"] = {"event_id": note.event_id} if note.event_id else None
            case notes.Rejected():
                fields = self._rejection(note)
            case notes.Guarded():
                guard = {"handler": note.guard, "event_name": note.event}
                ending = {"event": "guard_completed", "output": {"allowed": note.allowed}}
                if note.error:
                    ending = {"event": "guard_failed", **_error(note.error)}
                return [{"event": "guard_started", **guard}, ending | guard]
            case notes.Transitioned():
                name, source = note.name or note.event, at.state
                output: dict[str, Any] = {"from": source, "to": note.target or source, "name": name}
                if isinstance(note.changes, Changes):
                    output["updates"] = note.changes.as_output()
                if move := note.move:
                    output |= {"exited": move.exited, "entered": move.entered, "jobs": move.jobs}
                fields = {"event": "transitioned", "event_name": note.event}
                fields |= {"transition_name": name, "output": output | {"event": note.event}}
                fields["context"] = {"cause": note.envelope} if note.envelope else None
                if note.envelope and not isinstance(note.payload, bool):
                    fields["input"] = codec.from_fields(note.payload)
            case notes.StatusChanged():
                fields = {"event": f"machine_{note.change}", **_error(note.error)}
            case notes.TimerFired():
                fields = {"event": "timer_fired", "job_id": note.job_id or None}
            case notes.Branch():
                fields = self._branch_event(note)
            case _:
                fields = self._action_event(note, at, at_ms)
        return [fields]

    def _rejection(self, note: notes.Rejected) -> dict[str, Any]:
        available = self.definition.events_at(self.active)
        message = rejections.explain(RejectReason(note.reason), note.detail, note.event, available)
        return {
            "event": "event_rejected",
            "event_name": note.event,
            "input": codec.from_fields(
                self._last_payload if note.payload is None else note.payload
            ),
            "output": {"rejected": True, "message": message, "reason": note.reason},
            "context": {"cause": note.envelope},
        }

    def _branch_event(self, note: notes.Branch) -> dict[str, Any]:
        succeeded = note.status == "succeeded"
        return {
            "event": "action_completed" if succeeded else "action_failed",
            "job_id": branch_id(self.run_id, self.visit, note.index),
            "index": note.index,
            "attempt": note.attempt or None,
            **({"output": codec.decode(note.json)} if succeeded else _error(note.json)),
            **_report(note.report, note.duration_us),
        }

    def _action_event(self, note: notes.Note, at: _Place, at_ms: int) -> dict[str, Any]:
        action = self.definition.by_name[at.state].action
        fields: dict[str, Any] = {
            "job_id": f"{self.run_id}.v{at.visit}",
            "handler": action and action.handler,
            "queue": action and action.queue,
            "event_name": at.cause or None,
            "attempt": getattr(note, "attempt", None),
        }
        match note:
            case notes.Enqueued():
                fields["event"] = "action_enqueued"
            case notes.Began():
                fields["event"] = "action_started"
                fields["created_at"] = moment(at_ms - note.ago_ms)
                fields["input"] = {
                    "state": self._shown_state(),
                    "event": at.cause or None,
                    "event_payload": self.members(at.cause_payload),
                    "payload": codec.decode(action.payload) if action else {},
                }
            case notes.Interrupted():
                fields |= {"event": "action_interrupted", "output": {"reason": note.reason}}
            case notes.Completed():
                fields |= {"event": "action_completed", "output": _output(note)}
                fields |= _report(note.report, note.duration_us)
            case notes.Failed():
                fields |= {"event": "action_failed", **_error(note.error)}
                fields |= _report(note.report, note.duration_us)
        return fields


def branch_id(run_id: str, visit: int, index: int) -> str:
    return f"{run_id}.v{visit}.{index}"


def _error(stored: str) -> dict[str, Any]:
    if not stored:
        return {}
    error = codec.decode(stored)
    return {"error": error, "error_message": error["message"]}


def _report(stored: str, duration_us: int) -> dict[str, Any]:
    """What a handler gave to `ctx.trace` replaces the event's own fields."""
    return {"duration_ms": duration_us / 1000, **(codec.decode(stored) if stored else {})}


def _output(note: notes.Completed) -> dict[str, Any]:
    return note.changes.as_output() | ({"_event": note.event} if note.event else {})
