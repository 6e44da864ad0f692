"""The debugger's page of one run. It reads a bounded window, so a long history costs no more."""

import asyncio
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import anyio
import msgspec

from queuety_async import Chunk, NotFound, Run, TimelineEvent
from queuety_async.model.enums import ENDED
from queuety_async.web import diagram, run_api, streamed
from queuety_async.web.difference import changes, excerpts
from queuety_async.web.journey import follow, follow_chart
from queuety_async.web.messages import Reply, Request, redirect
from queuety_async.web.position import replayed
from queuety_async.web.rendering import page
from queuety_async.web.routing import Routes
from queuety_async.web.run_summary import summarise
from queuety_async.web.runs import KINDS

routes = Routes()

_LISTED, _JUMP, _FOLLOWED = 100, 50, 2_000
_MOST_CHANGES, _MOST_ARTIFACTS, _MOST_STREAMS = 100, 100, 20


class Place(msgspec.Struct):
    """No `at` means the newest event, and a page that keeps up with the run."""

    at: int | None = None


class ArtifactKey(msgspec.Struct):
    key: str


def _input_of(selected: TimelineEvent, earlier: list[TimelineEvent]) -> Any:
    """An attempt's input is on the event that starts it. Its state has a panel of its own."""
    if selected.attempt is None:
        return selected.input
    if selected.input is None:
        attempt = (selected.job_id, selected.attempt, selected.index)
        starts = (e for e in reversed(earlier) if e.event.endswith("_started"))
        selected = next((e for e in starts if (e.job_id, e.attempt, e.index) == attempt), selected)
    if selected.event.endswith("_started") and isinstance(selected.input, dict):
        return {name: value for name, value in selected.input.items() if name != "state"}
    return selected.input


async def _in_place_of_history(run: Run) -> TimelineEvent:
    """For a run whose every event `keep_history` has dropped."""
    now = await run.status()
    return TimelineEvent(
        id=int(now.cursor),
        machine_id=run.id,
        event="history_dropped",
        state_name=now.current_state or "",
        visit=now.visit,
        cursor=now.cursor,
        created_at=now.updated_at,
        state_before=now.state,
        state_after=now.state,
    )


async def _state_before(run: Run, event: TimelineEvent) -> dict[str, Any]:
    """A migration or a rewind records only the state that it leaves."""
    if event.state_before is None and event.id > 1:
        for previous in await run.timeline(1, event.id - 2):
            return previous.state_after or {}
    return event.state_before or {}


@run_api.on_run("GET", "", *KINDS, table=routes, base="")
async def run_page(request: Request, run: Run) -> Reply:
    pinned = request.options(Place).at
    status = await run.status(keys=[])
    newest = int(status.cursor)
    at = newest if pinned is None else pinned
    if not 1 <= at <= newest:
        raise NotFound(f"this {run.kind} has no event {at}; its ids run from 1 to {newest}.")
    # It moves in jumps, so that the list holds still while one steps through it.
    last = min(newest, (at // _JUMP + 1) * _JUMP + _JUMP // 2)
    skipped = max(0, last - _FOLLOWED)
    definition, window, shown, artifacts = await asyncio.gather(
        run.definition(),
        run.timeline(last - skipped, skipped, with_state=False),
        run.timeline(1, at - 1),
        run.artifacts(),
    )
    selected = shown[0] if shown else await _in_place_of_history(run)
    window, at = window or [selected], selected.id
    earlier = [event for event in window if event.id <= at]
    visits = {selected.visit: selected.state_name}
    if definition.is_chart:
        past = await replayed(run, selected.id)
        active = past.chart.visits if past.chart else {past.state_name: past.visit}
        journey = follow_chart(earlier or [selected], definition, list(active))
        if not (pinned and selected.attempt):
            acting = {state.name for state in definition.states if state.action}
            visits |= {visit: name for name, visit in active.items() if name in acting}
    else:
        journey = follow(earlier, definition)
    # The first layout of a large graph must not hold up an embedded worker's loop.
    picture, taken = await anyio.to_thread.run_sync(diagram.draw, definition, journey)
    summary, streams, before = await asyncio.gather(
        summarise(request.app, run, status, window),
        streamed.of_visits(request.app, run.id, visits, window),
        _state_before(run, selected),
    )
    if pinned and selected.index is not None:
        streams = [stream for stream in streams if stream.index == selected.index]
    diff = changes(before, selected.state_after or {})
    return page(
        request,
        "run.html",
        run=run,
        status=status,
        summary=summary,
        is_chart=definition.is_chart,
        steps=definition.outline.steps if definition.outline else (),
        last_error=next((e.error for e in reversed(window) if e.error), None)
        if last == newest
        else None,
        ended=status.status in ENDED,
        newest=newest,
        pinned=pinned,
        skipped=skipped,
        events=window[-_LISTED:],
        selected=selected,
        given=_input_of(selected, earlier),
        streams=streams,
        most_streams=_MOST_STREAMS,
        traced=[chunk for chunk in selected.chunks if not isinstance(chunk, Chunk)],
        changes=list(islice(diff, None if "whole" in request.query else _MOST_CHANGES + 1)),
        most_changes=_MOST_CHANGES,
        excerpts=excerpts,
        artifacts=artifacts,
        most_artifacts=_MOST_ARTIFACTS,
        picture=picture,
        journey=journey,
        taken=taken,
        line=diagram.LINE,
    )


@run_api.on_run("GET", "", None, table=routes, base="")
async def to_page_of_kind(request: Request, run: Run) -> Reply:
    """For a link from someone who has only the id."""
    page_of_kind = f"../{(await run.definition()).kind}s/{run.id}"
    return redirect(f"{page_of_kind}?{urlencode(request.query)}".rstrip("?"))


@run_api.on_run("GET", "/artifact", *KINDS, table=routes, base="")
async def artifact_page(request: Request, run: Run) -> Reply:
    artifact = await run_api.artifact(request, run, request.options(ArtifactKey).key)
    return page(request, "artifact.html", run=run, artifact=artifact)
