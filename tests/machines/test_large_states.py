"""A large state is read only for the code that takes it, and that code still gets all of it."""

import pytest

from queuety_async import EventRejected


def bytes_sent(server):
    return server.client.info("stats")["total_net_output_bytes"]


async def test_guards_and_actions_that_take_the_state_get_it(h):
    def has_notes(state):
        return len(state["notes"]) == 100_000 and state.get("size", 100_000) == 100_000

    def refuses(state):
        return not state["notes"]

    async def measure(state):
        return {"size": len(state["notes"]), "_event": "measured"}

    machine = (
        h.app.machine("notes")
        .state("idle").on("go", "measuring", has_notes).on("stop", "done", refuses)
        .state("measuring").action(measure).on("measured", "ready", has_notes)
        .state("ready").on("finish", "done", has_notes)
        .state("done", "completed")
    )  # fmt: skip
    machine_id = await machine.dispatch({"notes": "x" * 100_000})
    with pytest.raises(EventRejected):
        await h.app.machine_event(machine_id, "stop")
    await h.app.machine_event(machine_id, "go")
    assert (await h.app.machine_event(machine_id, "finish")).outcome == "queued"
    assert (await h.app.machine_wait(machine_id, timeout=20)).state["size"] == 100_000


async def test_code_that_takes_no_state_does_not_transfer_it(h, server):
    def is_polite(event_payload):
        return event_payload["please"]

    async def acknowledge():
        return "acknowledged"

    machine = (
        h.app.machine("notes")
        .state("idle").on("go", "busy", is_polite)
        .state("busy").action(acknowledge).on("acknowledged", "idle")
    )  # fmt: skip
    machine_id = await machine.dispatch({"notes": "x" * 1_000_000})
    before = bytes_sent(server)
    await h.app.machine_event(machine_id, "go", {"please": True})
    await h.drain()
    assert bytes_sent(server) - before < 200_000
    assert (await h.app.machine_status(machine_id)).visit == 3
