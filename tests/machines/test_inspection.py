import asyncio

import msgspec
import pytest

from queuety_async import REMOVE, InvalidCursor, InvalidValue, Permanent, append
from tests.machines.support import events, rejected


class Plan:
    def handle(self, event_payload):
        return {"plan": event_payload["message"].upper(), "_event": "planned"}

    def config(self):
        return {"concurrency_group": "llm", "concurrency_limit": 3}


def approved(event_payload):
    return event_payload.get("approved")


@pytest.fixture
def session(h):
    return (
        h.app.machine("session").version("v1").on_queue("agents")
        .state("idle").on("message", "planning", name="ask", merge=True)
        .state("planning").action(Plan, {"depth": 2}).on("planned", "review")
        .state("review").on("approve", "done", approved, merge=True)
            .on("reject", "idle").on("approve", None)
        .state("done", "completed")
    )  # fmt: skip


@pytest.fixture
async def finished(h, session):
    machine_id = await session.dispatch({"thread": 1}, idempotency_key="k")
    await h.app.machine_call(machine_id, "message", {"message": "hi"})
    with rejected("no_transition"):
        await h.app.machine_event(machine_id, "message", {"message": "again"})
    await h.app.machine_event(machine_id, "approve", {"approved": True})
    return machine_id


async def test_the_status_follows_the_machine(h, session):
    machine_id = await session.dispatch({"thread": 1}, idempotency_key="k")
    await h.app.machine_event(machine_id, "message", {"message": "hi"})
    assert msgspec.structs.asdict(await h.app.machine_status(machine_id)) == {
        "machine_id": machine_id,
        "name": "session",
        "status": "running",
        "current_state": "planning",
        "active_states": ["planning"],
        "state": {"thread": 1, "message": "hi"},
        "available_events": ["planned"],
        "definition_version": "v1",
        "definition_hash": session.build().hash,
        "idempotency_key": "k",
        "error_message": None,
        "current_action": "Plan",
        "terminal_status": None,
        "visit": 2,
        "cursor": "5",
        "parent_id": None,
    }
    status = await h.app.machine_wait(machine_id, "review")
    assert (status.available_events, status.current_action) == (["approve", "reject"], None)


async def test_the_timeline_has_each_event_under_its_state(h, finished):
    timeline = await h.app.machine_timeline(finished)
    assert [(each.state_name, each.event) for each in timeline] == [
        ("idle", "machine_started"),
        ("idle", "machine_waiting"),
        ("idle", "event_received"),
        ("idle", "transitioned"),
        ("planning", "action_enqueued"),
        ("planning", "action_started"),
        ("planning", "action_completed"),
        ("planning", "transitioned"),
        ("review", "machine_waiting"),
        ("review", "event_received"),
        ("review", "event_rejected"),
        ("review", "event_received"),
        ("review", "guard_started"),
        ("review", "guard_completed"),
        ("review", "transitioned"),
        ("done", "machine_completed"),
    ]
    assert [each.id for each in timeline] == list(range(1, 17))
    received, moved, _, started, completed = timeline[2:7]
    state = {"thread": 1, "message": "hi"}
    assert received.input == {"message": "hi"}
    assert moved.output == {"from": "idle", "to": "planning", "name": "ask", "event": "message"}
    assert (moved.state_before, moved.state_after) == ({"thread": 1}, state)
    assert started.input == {
        "state": state,
        "event": "message",
        "event_payload": {"message": "hi"},
        "payload": {"depth": 2},
    }
    assert (completed.handler, completed.queue, completed.attempt) == ("Plan", "agents", 1)
    assert completed.state_after == state | {"plan": "HI"}
    assert completed.duration_ms > 0
    assert timeline[7].transition_name == "planned"
    assert timeline[10].output["rejected"] is True
    assert (timeline[13].handler, timeline[13].output) == ("approved", {"allowed": True})


async def test_every_page_of_the_timeline_is_a_slice_of_it(h, finished):
    whole = await h.app.machine_timeline(finished)
    for offset in range(len(whole) + 2):
        for limit in (1, 3):
            assert await h.app.machine_timeline(finished, limit, offset) == whole[offset:][:limit]


async def test_the_trace_groups_the_timeline_by_state_and_job(h, finished):
    trace = await h.app.machine_trace(finished)
    assert trace.events == await h.app.machine_timeline(finished)
    assert [(each.state_name, len(each.events), each.latest.event) for each in trace.states] == [
        ("idle", 4, "transitioned"),
        ("planning", 4, "transitioned"),
        ("review", 7, "transitioned"),
        ("done", 1, "machine_completed"),
    ]
    (job,) = trace.jobs
    assert (job.id, job.status, job.attempts) == (trace.events[4].job_id, "completed", 1)
    assert job.config["concurrency_limit"] == 3
    machine = trace.machine
    assert (machine.id, machine.state["plan"], machine.definition["initial"]) == (
        finished,
        "HI",
        "idle",
    )
    assert machine.started_at <= machine.completed_at


async def test_the_state_before_the_first_event_is_none_and_after_the_last_is_the_last(h, finished):
    assert await h.app.machine_state_at(finished, 0) is None
    assert await h.app.machine_state_at(finished, 999) is None


async def test_a_long_history_reads_the_same_from_any_point(h):
    def grow(state):
        n = state["n"]
        return {"log": append(n) if n % 50 else [], "odd": n if n % 2 else REMOVE, "_event": "back"}

    builder = h.app.machine("m").defer("x").state("idle").on("x", "work")
    machine_id = await builder.state("work").action(grow).on("back", "idle").dispatch()
    for n in range(300):
        await h.app.machine_event(machine_id, "x", {"n": n, "pad": f"{n:.>700}"})
    await h.drain()
    whole = await events(h.app, machine_id)
    assert [each.id for each in whole] == list(range(1, len(whole) + 1))
    for n, done in enumerate(each for each in whole if each.event == "action_completed"):
        expected = {"n": n, "pad": f"{n:.>700}", "log": list(range(n - n % 50 + 1, n + 1))}
        assert done.state_after == expected | ({"odd": n} if n % 2 else {})
    assert n == 299
    for each in whole[::7]:
        assert await h.app.machine_state_at(machine_id, each.id) == each.state_after
        assert await h.app.machine_timeline(machine_id, 8, each.id) == whole[each.id :][:8]


async def test_machines_are_listed_newest_first_in_pages(app):
    builder, started = app.machine("m").state("a"), []
    for _ in range(25):
        started.append(await builder.dispatch())
        await asyncio.sleep(0.001)
    pages = [await app.list_machines(10)]
    while pages[-1].cursor:
        await builder.dispatch()
        pages.append(await app.list_machines(10, cursor=pages[-1].cursor))
    assert [row.id for page in pages for row in page] == started[::-1]
    assert await app.list_machines(2, cursor=pages[0][3].cursor) == pages[0][4:6]


async def test_machines_are_listed_and_counted_by_status_name_state_and_version(h):
    def broken():
        raise Permanent

    app = h.app
    builder = app.machine("m").state("a").on("x", "b").state("b").action(broken)
    waiting, cancelled = await builder.version("1").dispatch(), await builder.dispatch()
    failed, other = (
        await builder.initial("b").dispatch(),
        await app.machine("n").state("a").dispatch(),
    )
    await app.cancel_machine(cancelled)
    await app.pause_machine(other)
    await h.drain()

    async def listed(**filters):
        return {row.id for row in await app.list_machines(**filters)}

    assert await listed(status="waiting_event") == await listed(version="1") == {waiting}
    assert await listed(status="paused") == await listed(name="n") == {other}
    assert await listed(name="m", state="a") == {waiting, cancelled}
    assert await listed(name="nothing") == set()
    rows = {
        row.id: (bool(row.completed_at), bool(row.failed_at)) for row in await app.list_machines()
    }
    assert [rows[each] for each in (waiting, cancelled, failed)] == [(0, 0), (1, 0), (0, 1)]
    counts = sorted((each.status, each.count) for each in await app.machine_counts())
    assert counts == [("cancelled", 1), ("failed", 1), ("paused", 1), ("waiting_event", 1)]


async def test_bad_arguments_of_inspection_are_named(h, finished):
    with pytest.raises(InvalidValue, match="status must be one of"):
        await h.app.list_machines(status="done")
    with pytest.raises(InvalidCursor):
        await h.app.list_machines(cursor="page 2")
    with pytest.raises(InvalidValue, match="limit"):
        await h.app.list_machines(0)
    with pytest.raises(InvalidValue, match="offset"):
        await h.app.machine_timeline(finished, offset=-1)
    with pytest.raises(InvalidValue, match="an id is a string"):
        await h.app.machine_status(7)
