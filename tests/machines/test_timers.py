import asyncio
from datetime import timedelta

import pytest

from queuety_async import EventRejected, Queuety
from queuety_async.testing import harness
from tests.machines.support import Gate, data, events, path, place, rejected

HOUR = 3600


def ticket(app, deadline=24 * HOUR):
    return (
        app.machine("ticket")
        .state("open")
            .on("answer", "closed").on("comment", None).on("reopen", "open")
            .after(deadline, "escalated")
        .state("escalated")
        .state("closed", "completed")
    )  # fmt: skip


async def test_a_ticket_is_reminded_and_then_escalates_after_24_hours(h):
    reminders = []

    @h.app.job()
    async def remind(machine_id: str, owner: str):
        reminders.append((machine_id, owner))

    builder = h.app.machine("ticket").state("open").after(timedelta(hours=4), None, enqueue=remind)
    builder = builder.after(timedelta(hours=24), "escalated").state("escalated")
    machine_id = await builder.dispatch({"owner": "support", "unrelated": 1})
    await h.advance(timedelta(hours=23, minutes=50))
    assert (await h.app.machine_status(machine_id)).visit == 1
    assert reminders == [(machine_id, "support")]
    await h.advance(timedelta(minutes=10))
    assert await place(h.app, machine_id) == ("escalated", "waiting_event")


@pytest.mark.parametrize(("event", "state"), [("comment", "escalated"), ("reopen", "open")])
async def test_only_entering_a_state_again_restarts_its_timer(h, event, state):
    machine_id = await ticket(h.app).dispatch()
    await h.advance(20 * HOUR)
    await h.app.machine_event(machine_id, event)
    await h.advance(5 * HOUR)
    assert await place(h.app, machine_id) == (state, "waiting_event")
    await h.advance(20 * HOUR)
    assert await path(h.app, machine_id) == [event, "timeout"]


async def test_a_deadline_holds_across_a_restart(server, namespace):
    async with harness(Queuety(), url=server.url, namespace=namespace) as h:
        machine_id = await ticket(h.app).dispatch()
        await h.advance(23 * HOUR)
    async with harness(Queuety(), url=server.url, namespace=namespace) as h:
        await h.advance(HOUR)
        assert await path(h.app, machine_id) == ["timeout"]


async def test_an_overdue_timer_fires_before_a_later_event_with_no_worker(app):
    machine_id = await ticket(app, 0.001).dispatch()
    await asyncio.sleep(0.005)
    with rejected("no_transition", "escalated"):
        await app.machine_event(machine_id, "answer")


async def test_an_answer_at_the_very_timeout_has_one_winner(live):
    async def race(delay):
        machine_id = await ticket(live, 0.03).dispatch()
        await asyncio.sleep(delay)
        try:
            await live.machine_event(machine_id, "answer")
        except EventRejected:
            return machine_id, ["timeout"]
        return machine_id, ["answer"]

    for machine_id, told in await asyncio.gather(*(race(n / 1000) for n in range(60))):
        assert await path(live, machine_id) == told


@pytest.mark.parametrize(
    "stored", [2 * HOUR, timedelta(hours=2), 7200.5, timedelta(days=1, hours=2)]
)
async def test_a_duration_can_be_read_from_the_state(h, stored):
    seconds = stored.total_seconds() if isinstance(stored, timedelta) else stored
    machine_id = await ticket(h.app, "sla").dispatch({"sla": stored})
    await h.advance(seconds - 600)
    assert await path(h.app, machine_id) == []
    await h.advance(601)
    assert await path(h.app, machine_id) == ["timeout"]


async def test_a_duration_of_none_sets_no_timer(h):
    machine_id = await ticket(h.app, "sla").dispatch({"sla": None})
    await h.advance(timedelta(days=1000))
    assert await place(h.app, machine_id) == ("open", "waiting_event")


@pytest.mark.parametrize("state", [{}, {"sla": "soon"}, {"sla": [1]}, {"sla": True}])
async def test_an_unusable_duration_fails_the_machine_until_it_is_mended(h, state):
    builder = ticket(h.app, "sla")
    machine_id = await builder.dispatch(state)
    status = await h.app.machine_status(machine_id)
    assert status.status == "failed"
    assert '"sla", which must hold seconds' in status.error_message
    await h.app.migrate_machine(machine_id, builder, transform=lambda _: {"sla": HOUR})
    await h.app.retry_machine(machine_id)
    await h.advance(HOUR)
    assert await path(h.app, machine_id) == ["timeout"]


async def test_a_timer_interrupts_a_running_action(h):
    gate = Gate()

    async def slow():
        await gate.hold()
        return {"late": True}

    builder = h.app.machine("m").state("a").action(slow).after(600, "b").state("b")
    machine_id = await builder.dispatch()
    await h.advance(600)
    await gate.cancelled.wait()
    assert (await path(h.app, machine_id), await data(h.app, machine_id)) == (["timeout"], {})
    (interrupted,) = await events(h.app, machine_id, "action_interrupted")
    assert interrupted.output == {"reason": "timeout"}


async def test_a_paused_machines_timer_fires_on_resume_after_the_events_before_it(h):
    machine_id = await ticket(h.app).dispatch()
    await h.app.pause_machine(machine_id)
    await h.app.machine_event(machine_id, "comment")
    await h.advance(25 * HOUR)
    await h.app.machine_event(machine_id, "answer")
    assert await place(h.app, machine_id) == ("open", "paused")
    await h.app.resume_machine(machine_id)
    assert await path(h.app, machine_id) == ["comment", "timeout"]
