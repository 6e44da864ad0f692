import asyncio
import signal

import pytest

from queuety_async import Queuety
from tests.support.waiting import eventually
from tests.workflows import mortal
from tests.workflows.support import events

BRANCHES = (1, 4, 7, 11, 12)
COMPENSATIONS = tuple(mortal.ITEMS + mortal.STAYS + n for n in (1, 2, 3, 5))
# Before the commit is sent, about as it is sent, and about as its reply comes.
DELAYS = (0, 0.0001, 0.001)


async def test_a_killed_worker_leaves_each_branch_and_compensation_committed_once(
    server, namespace, spawn
):
    few_at_a_time = asyncio.Semaphore(3)

    async def trial(number, calls, delay):
        own = f"{namespace}-{number}"
        async with Queuety(server.url, namespace=own) as app:
            saga, ledger = mortal.declare(app)
            state = {"xs": list(range(mortal.ITEMS)), "ledger": await ledger.dispatch()}
            run = await saga.dispatch(state)
            async with few_at_a_time:
                doomed = spawn(mortal.__file__, calls, delay, env={"TEST_NAMESPACE": own})
                assert await eventually(doomed.poll, 60) == -signal.SIGKILL
            async with app.worker(lease=5):
                done = await app.workflow_wait(run, timeout=60)

                async def entries():
                    found = (await app.machine_status(state["ledger"])).state.get("entries", [])
                    return {"what": "refund 0"} in found and [each["what"] for each in found]

                committed = await eventually(entries)
            assert (done.status, done.error_message) == ("failed", "declined")
            assert [each["output"] for each in done.state["r"]["results"]] == state["xs"]
            assert sorted(committed[: mortal.ITEMS]) == sorted(f"book {n}" for n in state["xs"])
            assert committed[mortal.ITEMS :] == [f"refund {n}" for n in range(mortal.STAYS, -1, -1)]
            assert len(await events(app, run, "step_item_completed")) == mortal.ITEMS
            assert len(await events(app, run, "compensation_completed")) == mortal.STAYS + 1

    moments = [(calls, delay) for calls in (*BRANCHES, *COMPENSATIONS) for delay in DELAYS]
    async with asyncio.TaskGroup() as group:
        for number, moment in enumerate(moments):
            group.create_task(trial(number, *moment))


@pytest.mark.parametrize(("calls", "stays"), [(1, 0), (mortal.ITEMS + 1, 1)])
async def test_work_that_a_killed_worker_began_is_finished_and_compensated_on_cancel(
    app, spawn, calls, stays
):
    saga, ledger = mortal.declare(app)
    run = await saga.dispatch({"xs": list(range(mortal.ITEMS)), "ledger": await ledger.dispatch()})
    assert await eventually(spawn(mortal.__file__, calls, 0).poll, 60) == -signal.SIGKILL
    await app.cancel_workflow(run)
    async with app.worker():
        assert (await app.workflow_wait(run, timeout=60)).status == "cancelled"
    assert 0 in [each.index for each in await events(app, run, "step_item_completed")]
    assert len(await events(app, run, "compensation_completed")) == 1 + stays
