import structlog


async def test_a_signal_that_no_step_waits_for_is_logged(h, flow):
    run = await flow.wait_for_signal("paid").wait_for_decision().dispatch()
    with structlog.testing.capture_logs() as lines:
        await h.app.signal(run, "paid")
        await h.app.approve_workflow(run)
        await h.app.signal(run, "payed")
    assert [(line["event"], line["signal"]) for line in lines] == [
        ("signal_never_awaited", "payed")
    ]


async def test_a_condition_that_does_not_await_its_check_fails_the_run(h, flow):
    async def ask():
        return False

    async def is_ready():
        return ask()

    async def poll():
        return {}

    run = await flow.then(poll, "poll").repeat_until("poll", condition_class=is_ready).dispatch()
    await h.advance(60)
    status = await h.app.workflow_status(run)
    assert status.status == "failed"
    assert "`await` missing" in status.error_message
