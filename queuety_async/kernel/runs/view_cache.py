"""Remember for a moment the machines that this process has read, to foresee their questions.

A sender often reads a machine, or waits for it, just before sending to it. It can then send the
verdict of a Python guard along with the event. Like any verdict, it counts only if the machine
has not changed.
"""

import time

from queuety_async.model.table import Definition
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.views import Question, RunView

_MOST_KEPT, _LARGEST_STATE = 1024, 8192
# Short, because a Redis that has lost writes gives out the same `rev` again.
_KEPT_SECONDS = 1


class ViewCache:
    def __init__(self) -> None:
        self._by_run: dict[str, tuple[RunView, dict[str, list[int]], float]] = {}

    def add(self, view: RunView, definition: Definition) -> None:
        asked = definition.always_asked.get(view.state_name)
        if asked and view.status == "waiting" and sum(map(len, view.parts)) <= _LARGEST_STATE:
            if len(self._by_run) >= _MOST_KEPT:
                self._by_run.clear()
            self._by_run[view.id] = view, asked, time.monotonic() + _KEPT_SECONDS

    def question(self, run_id: str, envelope: Envelope) -> Question | None:
        """What the kernel would ask about this envelope, if the run is as it was last seen."""
        if not (kept := self._by_run.pop(run_id, None)):
            return None
        view, asked, expiry = kept
        if envelope.event not in asked or time.monotonic() > expiry:
            return None
        # Only the kernel knows which keys a merge would contest.
        if any(key in part for key in envelope.payload[::2] for part in view.parts):
            return None
        return Question(view, envelope.event, envelope.payload, 0, asked[envelope.event])
