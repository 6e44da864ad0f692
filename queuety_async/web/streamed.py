"""What the handlers of some visits have streamed, with each attempt and branch apart."""

from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from queuety_async import Chunk, Queuety, TimelineEvent
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.timeline import ATTEMPT_ENDINGS


@dataclass
class Stream:
    state: str
    visit: int
    index: int | None
    attempt: int
    chunks: list[Chunk] = field(default_factory=list)
    ending: str | None = None

    @property
    def is_cut_short(self) -> bool:
        return self.ending not in (None, "action_completed")

    @property
    def text(self) -> str:
        return "".join(chunk.text for chunk in self.chunks)

    @property
    def emitted(self) -> list[dict[str, Any]]:
        return [{chunk.kind: chunk.value} for chunk in self.chunks if chunk.kind != "text"]


async def of_visits(
    app: Queuety, run_id: str, visits: dict[int, str], window: list[TimelineEvent]
) -> list[Stream]:
    """By visit, branch and attempt, with those still going first. `visits` gives their states."""
    streams: dict[tuple[int, int | None, int | None], Stream] = {}

    def add(chunk: Chunk) -> None:
        if chunk.visit in visits:
            key = chunk.visit, chunk.index, chunk.attempt
            streams.setdefault(key, Stream(visits[chunk.visit], *key)).chunks.append(chunk)

    first = next((event for event in window if event.visit >= min(visits)), window[0])
    history = await History.open(runtime_of(app), run_id, first.id - 1)
    if not history.location.chunk_count:
        return []
    if first is window[0]:
        for chunk in await history.earlier_chunks():
            add(chunk)
    async with aclosing(history.items(with_state=False)) as items:
        async for item in items:
            if isinstance(item, Chunk):
                add(item)
            elif item.event in ATTEMPT_ENDINGS:
                if own := streams.get((item.visit, item.index, item.attempt)):
                    own.ending = item.event
            elif item.id > window[-1].id and item.visit > max(visits):
                break
    for stream in streams.values():
        # The timeline has only the last attempt of a branch.
        if (stream.visit, stream.index, stream.attempt + 1) in streams:
            stream.ending = "action_failed"
    going = {(each.visit, each.index) for each in streams.values() if not each.ending}
    ordered = sorted(streams.values(), key=lambda s: (s.visit, s.index or 0, s.attempt))
    return sorted(ordered, key=lambda each: (each.visit, each.index) not in going)
