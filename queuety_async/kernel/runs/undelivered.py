"""List the events that were accepted, or sent as effects, and that nothing took."""

import asyncio
import contextlib

from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, limits, rejections
from queuety_async.model.errors import RunNotFound
from queuety_async.model.records import Page, UndeliveredEvent, moment
from queuety_async.model.table import Definition, State
from queuety_async.store.operations import index


def _advice(event: str, definition: Definition, state: State | None) -> str:
    def taken_in(each: State) -> tuple[str, ...]:
        return each.collects or definition.events_by_state[each.name]

    known = {name for each in definition.states for name in taken_in(each)}
    if event not in known:
        return checks.near_match(event, known)
    taken = taken_in(state) if state and not state.parallel else ()
    return f" That state takes {checks.listed(taken)}." if taken and event not in taken else ""


async def to_event(runtime: Runtime, stored: index.Undelivered) -> UndeliveredEvent:
    name = place = None
    message = rejections.explain(stored.reason, stored.detail, stored.event, ())
    with contextlib.suppress(RunNotFound):
        _, definition = await statuses.read_run(runtime, stored.run_id)
        name = definition.name
        place = stored.state and runtime.kinds[definition.kind].place(definition, stored.state)
        message += _advice(stored.event, definition, definition.by_name.get(stored.state))
    return UndeliveredEvent(
        id=stored.id,
        machine_id=stored.run_id,
        name=name,
        state_name=place or None,
        event=stored.event,
        payload=codec.from_fields(stored.payload),
        reason=stored.reason,
        message=message,
        created_at=moment(index.stamp_ms(stored.stamp)),
        cursor=stored.stamp + stored.id,
    )


async def page(runtime: Runtime, limit: int, cursor: str | None) -> Page[UndeliveredEvent]:
    buckets = {shard: [index.UNDELIVERED] for shard in runtime.store.shards}
    items, following = await index.newest(
        buckets, cursor, checks.count(limit, "limit", most=limits.PAGE)
    )
    found = await asyncio.gather(*(index.undelivered(item.shard, item.id) for item in items))
    events = await asyncio.gather(*(to_event(runtime, stored) for stored in found if stored))
    return Page(events, following)
