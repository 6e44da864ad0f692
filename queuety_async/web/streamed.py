"""What the handlers of one visit have streamed, with each attempt and branch apart."""

from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from queuety_async import Chunk, Queuety, TimelineEvent
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.timeline import ATTEMPT_ENDINGS


@dataclass
class Stream:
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


async def of_visit(
    app: Queuety, selected: TimelineEvent, window: list[TimelineEvent]
) -> list[Stream]:
    """In the order of branches, with those still going first, and then of attempts."""
    visit, streams = selected.visit, dict[tuple[int | None, int | None], Stream]()

    def add(chunk: Chunk) -> None:
        if chunk.visit == visit:
            key = chunk.index, chunk.attempt
            streams.setdefault(key, Stream(*key)).chunks.append(chunk)

    first = next((event for event in window if event.visit == visit), selected)
    history = await History.open(runtime_of(app), selected.machine_id, first.id - 1)
    if not history.location.chunk_count:
        return []
    if first is window[0]:
        for chunk in await history.earlier_chunks():
            add(chunk)
    async with aclosing(history.items(with_state=False)) as items:
        async for item in items:
            if isinstance(item, Chunk):
                add(item)
            elif item.visit > visit:
                break
            elif item.event in ATTEMPT_ENDINGS and (item.index, item.attempt) in streams:
                streams[item.index, item.attempt].ending = item.event
    for (index, attempt), stream in streams.items():
        # The timeline has only the last attempt of a branch.
        if (index, (attempt or 0) + 1) in streams:
            stream.ending = "action_failed"
    going = {stream.index for stream in streams.values() if not stream.ending}
    return sorted(streams.values(), key=lambda s: (s.index not in going, s.index or 0, s.attempt))
