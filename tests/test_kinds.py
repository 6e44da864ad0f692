import pytest

from queuety_async import JobFailed, MachineNotFound


async def test_machine_calls_do_not_show_a_workflows_generated_states(h):
    workflow_id = await h.app.workflow("pause").delay(1).dispatch()
    await h.advance(1)
    assert await h.app.machine_status(workflow_id) is None
    app = h.app
    reading = (app.machine_wait, app.machine_timeline, app.machine_trace, app.fork_machine)
    for call in (*reading, app.pause_machine, app.cancel_machine, app.delete_machine):
        with pytest.raises(MachineNotFound, match="is a workflow"):
            await call(workflow_id)


async def test_a_stored_traceback_starts_in_the_handler(h):
    @h.app.job(max_attempts=1)
    async def divide():
        return 1 / 0

    job = await divide.enqueue()
    with pytest.raises(JobFailed):
        await job.result(timeout=20)
    assert "in divide" in (await job.info()).error["trace"].splitlines()[1]
