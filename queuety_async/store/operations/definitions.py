"""Store definitions, and derive the rows that Lua reads (`rows.lua`).

Each shard has a hash with the whole document under the definition's id, a row under
"id\\nstate", under "id\\n\\nevent" the numbers of the states that take that event, and under
"id\\n\\n\\nevent" what must be known of the event before its state is reached.
"""

import itertools
from typing import Any

from queuety_async.model import codec
from queuety_async.model.table import (
    Definition,
    FilledJob,
    State,
    Timer,
    Transition,
    read_definition,
)
from queuety_async.store.operations import jobs
from queuety_async.store.shard import Shard
from queuety_async.store.task_names import lane_of
from queuety_async.store.transport.batch import Operation

# A definition that no run has and no process has stored for this long is collected.
UNUSED_FOR_MS = 3_600_000
_STORE = Operation[bool]("store_definition", bool, retries_forever=True)


def _present(**fields: Any) -> dict[str, Any]:
    """Lua's cjson makes null truthy, so what is absent is left out."""
    return {name: value for name, value in fields.items() if value not in (None, False, {}, [])}


def _candidate(machine: str, number: int, transition: Transition) -> dict[str, Any]:
    merge = transition.merge
    only = (
        {} if isinstance(merge, bool) else {"only": dict.fromkeys(map(codec.quoted, merge), True)}
    )
    return (
        {"number": number}
        | only
        | _present(
            blind=transition.blind and machine,
            target=transition.target,
            name=transition.name,
            when=transition.when,
            label=transition.label,
            python=transition.needs_code,
            schema=bool(transition.schema),
            overwrite={codec.quoted(key): True for key in transition.overwrite},
            append_to=transition.append_to and codec.quoted(transition.append_to),
            interrupt=transition.interrupt,
        )
    )


def _job(job: FilledJob) -> dict[str, Any]:
    before, after = jobs.spec_around_arguments(job.handler, job.queue, job.priority, job.policy)
    return {
        "lane": str(lane_of(job.priority, job.queue)),
        "arguments": [codec.quoted(k) for k in job.arguments if k != "machine_id"],
        "takes_id": "machine_id" in job.arguments,
        "before": before,
        "after": after,
    }


def _timer(timer: Timer) -> dict[str, Any]:
    job = timer.job and _job(timer.job)
    key = timer.key and codec.quoted(timer.key)
    return _present(
        target=timer.target, after_ms=timer.after_ms, key=key, job=job, interrupt=timer.interrupt
    )


def _row(definition: Definition, number: int, state: State) -> dict[str, Any]:
    on: dict[str, list[dict[str, Any]]] = {}
    interrupts: dict[str, list[dict[str, Any]]] = {}
    for place, transition in enumerate(state.transitions):
        on.setdefault(transition.event, []).append(_candidate(definition.name, place, transition))
        if transition.interrupt:
            interrupts.setdefault(transition.event, []).append(on[transition.event][-1])
    action = state.action and {"lane": str(lane_of(state.action.priority, state.action.queue))}
    return {
        "number": number,
        "on": on,
        "lane": str(lane_of(definition.priority, definition.queue)),
        **_present(
            terminal=state.terminal,
            history_ms=definition.history_ms,
            action=action,
            interrupts=interrupts,
            anywhere={t.event: True for t in state.transitions if t.anywhere and not t.interrupt},
            needs_visit=dict.fromkeys(state.needing_visit, True),
            defer=dict.fromkeys(state.defer, True),
            timers=[_timer(timer) for timer in state.timers],
            on_error=state.on_error,
            on_end=[_job(job) for job in definition.on_end],
            generated=definition.outline is not None,
            collects=dict.fromkeys(state.collects, True),
            on_cancel=state.on_cancel,
            on_deadline=state.on_deadline,
            deadline_ms=state.on_deadline and definition.outline and definition.outline.deadline_ms,
            patient=state.finishes_first,
            unskippable=state.unskippable,
            unwinding=state.unwinding,
            index_by=[*map(codec.quoted, definition.index_by)],
        ),
        **({} if definition.keep_ms is None else {"keep_ms": definition.keep_ms}),
    }


def _traits(definition: Definition) -> dict[str, dict[str, bool]]:
    """By event: whether any state has a `schema` for it, and whether every one `needs_visit`."""
    validated, strict, lenient = set[str](), set[str](), set[str]()
    for state in definition.states:
        validated.update(each.event for each in state.transitions if each.schema)
        needing = state.needing_visit
        strict.update(needing)
        lenient.update({*definition.events_by_state[state.name], *state.collects} - set(needing))
    return {
        event: _present(schema=event in validated, needs_visit=event in strict - lenient)
        for event in validated | strict - lenient
    }


def expect_lanes(shard: Shard, definition: Definition) -> None:
    shard.transport.expect_lane(lane_of(definition.priority, definition.queue))
    for work in (*(state.action for state in definition.states), *definition.jobs):
        if work:
            shard.transport.expect_lane(lane_of(work.priority, work.queue))


def is_fresh(shard: Shard, definition_id: str) -> bool:
    return shard.transport.clock_ms() < shard.transport.stored_definitions.get(definition_id, 0)


def ensure(shard: Shard, definition: Definition) -> bool:
    """Store it unless this process has lately, which keeps it from being collected."""
    if is_fresh(shard, definition.id):
        return False
    stored, now_ms = shard.transport.stored_definitions, shard.transport.clock_ms()
    for stale in list(itertools.takewhile(lambda each: stored[each] <= now_ms, stored)):
        del stored[stale]
    stored[definition.id] = now_ms + UNUSED_FOR_MS // 6
    _store(shard, definition)
    return True


async def is_collectable(shard: Shard, definition_id: str) -> bool:
    """One that format 1 stored is not (`store_definition.lua`)."""
    return await shard.field("definitions", f"fields {definition_id}") is not None


def forget(shard: Shard, definition: Definition) -> None:
    shard.transport.stored_definitions.pop(definition.id, None)


def _store(shard: Shard, definition: Definition) -> None:
    fields = [definition.id, definition.document]
    takers: dict[str, list[int]] = {}
    for number, state in enumerate(definition.states):
        fields += f"{definition.id}\n{state.name}", codec.text(_row(definition, number, state))
        for event in definition.events_by_state[state.name]:
            takers.setdefault(event, []).append(number)
    for event, numbers in takers.items():
        fields += f"{definition.id}\n\n{event}", codec.text(numbers)
    for event, traits in _traits(definition).items():
        fields += f"{definition.id}\n\n\n{event}", codec.text(traits)
    expect_lanes(shard, definition)
    shard.batcher.merge(_STORE, (), [fields], sum(map(len, fields)))


async def read(shard: Shard, definition_id: str) -> Definition | None:
    document = await shard.field("definitions", definition_id)
    if document is None:
        return None
    definition = read_definition(document)
    expect_lanes(shard, definition)
    return definition
