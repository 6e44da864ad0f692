"""The mistakes that people make end in an error or a warning that names the cause."""

import asyncio
import contextlib
import threading
import warnings

import pytest
import structlog
from pydantic import BaseModel

from queuety_async import (
    AttemptStopped,
    ConfigurationError,
    DefinitionError,
    EventRejected,
    InvalidValue,
    Queuety,
    WaitTimeout,
)
from tests.support.waiting import eventually


async def classify():
    return "classified"


async def count():
    return {"tickets": 0}


def waiting(app, **options):
    return (
        app.machine("ticket")
        .state("open")
        .on("close", "closed", **options)
        .state("closed", "completed")
    )


def working(app, action=classify):
    start = app.machine("ticket").state("new").action(action).on("classified", "closed")
    return start.state("closed", "completed")


async def timeout_message(app, machine_id):
    with pytest.raises(WaitTimeout) as caught:
        await app.machine_wait(machine_id, timeout=0)
    return str(caught.value)


async def is_told(app, machine_id, cause):
    async def told():
        return cause in await timeout_message(app, machine_id)

    await eventually(told)


async def test_an_id_that_was_not_awaited_is_refused(app):
    not_awaited = waiting(app).dispatch()
    with contextlib.closing(not_awaited), pytest.raises(InvalidValue, match="`await` missing"):
        await app.machine_event(not_awaited, "close")


async def test_an_update_that_was_not_awaited_fails_the_action(h):
    with contextlib.closing(classify()) as not_awaited:

        async def forgetful():
            return {"kind": not_awaited}

        failed = await h.app.machine_wait(await working(h.app, forgetful).dispatch())
    assert "`await` missing?), at `$.kind`" in failed.error_message


async def test_a_guard_that_does_not_await_its_check_lets_nothing_through(app):
    async def is_manager():
        return False

    async def may_close():
        return is_manager()

    machine_id = await waiting(app, guard=may_close).dispatch()
    with pytest.raises(EventRejected, match="`await` missing"):
        await app.machine_event(machine_id, "close")
    assert (await app.machine_status(machine_id)).current_state == "open"


def test_a_discarded_builder_warns_at_the_line_that_dropped_it():
    refund = Queuety().workflow("refund").then(count)
    with pytest.warns(RuntimeWarning, match="'refund' was discarded") as caught:
        refund.wait_for_approval().delay(60)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_discarded_idempotency_key_warns():
    ticket = waiting(Queuety())
    with pytest.warns(RuntimeWarning, match="discarded"):
        ticket.idempotency_key("mail-7")


async def test_builders_that_are_extended_or_used_do_not_warn(app):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ticket = waiting(app)
        ticket = ticket.on_any("comment", None)
        await ticket.version("v2").dispatch()
        await ticket.idempotency_key("mail-7").dispatch()
        await ticket.version("v3").find("mail-7")
    assert not [warning for warning in caught if "discarded" in str(warning.message)]


async def test_a_call_on_an_app_that_was_never_entered_says_how_to_enter_it():
    with pytest.raises(ConfigurationError, match="async with app"):
        await waiting(Queuety()).dispatch()


def test_a_plain_with_points_to_async_with():
    with pytest.raises(ConfigurationError, match="async with"), Queuety():
        pass


async def test_a_lifespan_without_its_decorator_is_explained(server, namespace):
    async def lifespan():
        yield

    with pytest.raises(ConfigurationError, match="asynccontextmanager"):
        async with Queuety(server.url, namespace=namespace, lifespan=lifespan):
            pass


async def wait_for_machine(app):
    await app.machine_wait(await working(app).dispatch())


async def watch_machine(app):
    async for _ in app.machine_watch(await working(app).dispatch()):
        pass


async def wait_for_workflow(app):
    await app.workflow_wait(await app.workflow("report").then(count).dispatch())


async def wait_for_job(app):
    await (await app.job(classify).enqueue()).result()


@pytest.mark.parametrize("wait", [wait_for_machine, watch_machine, wait_for_workflow, wait_for_job])
async def test_a_wait_with_no_timeout_and_no_worker_warns_and_goes_on(app, wait):
    with structlog.testing.capture_logs() as lines:
        async with asyncio.TaskGroup() as group:
            waiter = group.create_task(wait(app))
            await eventually(lambda: lines)
            assert lines[0]["event"] == "waiting_without_a_worker"
            assert "No worker is running" in lines[0]["cause"]
            async with app.worker():
                await waiter


async def test_a_timeout_says_that_no_worker_is_running(app):
    await is_told(app, await working(app).dispatch(), "No worker is running")


async def test_a_killed_worker_does_not_count_as_running(app, spawn):
    program = (
        "import asyncio, os; from queuety_async import Queuety\n"
        "async def main():\n"
        "    async with Queuety(namespace=os.environ['TEST_NAMESPACE']).worker(lease=1):\n"
        "        os._exit(0)\n"
        "asyncio.run(main())"
    )
    assert await asyncio.to_thread(spawn("-c", program).wait) == 0
    await is_told(app, await working(app).dispatch(), "No worker is running")


async def test_a_timeout_names_the_queue_that_no_worker_serves(app):
    async with app.worker(queues=["mail"]):
        await is_told(app, await working(app).dispatch(), "No worker serves the queue 'default'")


async def test_a_timeout_names_the_handler_that_the_workers_lack(app, server, namespace):
    async with Queuety(server.url, namespace=namespace).worker():
        await is_told(app, await working(app).dispatch(), "whose app has action:classify")


async def test_a_timeout_names_a_paused_queue(h):
    await h.app.pause_queue("default")
    await is_told(h.app, await working(h.app).dispatch(), "The queue 'default' is paused")


async def test_a_timeout_points_to_the_budget_that_holds_the_work(h):
    await h.app.set_budget(queue="default", rate=1, per=3600)
    await h.app.machine_wait(await working(h.app).dispatch())
    await is_told(h.app, await working(h.app).dispatch(), "waits for a budget")


async def test_a_timeout_says_what_a_waiting_run_waits_for(h):
    await h.advance(3600)
    message = await timeout_message(h.app, await waiting(h.app).dispatch())
    assert message.endswith("in state 'open'. It waits for the event 'close'.")
    workflow_id = await h.app.workflow("pay").wait_for_signal("paid").dispatch()
    await h.drain()
    with pytest.raises(WaitTimeout, match="It waits for the signal 'paid'"):
        await h.app.workflow_wait(workflow_id, timeout=0)


async def test_a_misspelt_event_is_refused_with_the_near_match(app):
    with pytest.raises(EventRejected, match="Did you mean 'close'"):
        await app.machine_event(await waiting(app).dispatch(), "clsoe")


async def test_a_misspelt_event_from_an_action_fails_with_the_near_match(h):
    async def misspell():
        return "clasified"

    failed = await h.app.machine_wait(await working(h.app, misspell).dispatch())
    assert "Did you mean 'classified'" in failed.error_message


async def test_a_misspelt_event_for_a_childs_ending_fails_the_parent(h):
    @h.app.action(max_attempts=1)
    async def delegate(ctx):
        ctx.start(h.app.workflow("report").then(count), on_done="clasified")

    failed = await h.app.machine_wait(await working(h.app, delegate).dispatch())
    assert "Did you mean 'classified'" in failed.error_message


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.machine("m").state("a", "complete"), "completed, failed or cancelled"),
        (lambda app: app.machine("m").state("a").after("24h", "a"), "seconds or a timedelta"),
        (lambda app: app.action(retries=3)(classify), "The options are .*'max_attempts'"),
        (lambda app: app.machine("m").state("a").action(classify()), "without calling it"),
    ],
)
def test_a_wrong_declaration_is_refused_where_it_stands(declare, message):
    with pytest.raises(DefinitionError, match=message):
        declare(Queuety())


async def test_a_misspelt_job_name_finds_nothing(h):
    h.app.job(classify)
    assert h.app.job_named("clasify") is None
    assert await (await h.app.job_named("classify").enqueue()).result() == "classified"


async def test_a_thread_that_writes_after_its_machine_was_cancelled_is_stopped(app):
    running, cancelled, errors = threading.Event(), threading.Event(), []

    def stream(ctx):
        running.set()
        cancelled.wait(20)
        try:
            ctx.blocking(ctx.chunk("too late"))
        except AttemptStopped as error:
            errors.append(error)

    async with app.worker():
        machine_id = await working(app, stream).dispatch()
        await eventually(running.is_set)
        await app.cancel_machine(machine_id)
        cancelled.set()
        await eventually(lambda: errors)
    assert (await app.machine_trace(machine_id)).chunks == []


async def test_object_in_an_annotation_takes_any_json(h):
    @h.app.job
    async def echo(fields: dict[str, object]) -> dict[str, object]:
        return fields

    fields = {"tags": ["a"], "cents": 1, "owner": None}
    assert await (await echo.enqueue(fields)).result() == fields


class Closing(BaseModel):
    reason: str
    refund: int = 0


async def test_a_pydantic_model_is_a_payload(app):
    machine_id = await waiting(app, schema=Closing).dispatch()
    closed = await app.machine_call(machine_id, "close", Closing(reason="solved"))
    assert closed.state == {"reason": "solved", "refund": 0}


async def test_a_call_on_another_threads_loop_says_how_to_hand_it_over(app):
    with pytest.raises(ConfigurationError, match=r"through `\.sync`"):
        await asyncio.to_thread(asyncio.run, waiting(app).dispatch())


async def test_a_second_loop_is_refused_while_the_first_is_still_entering(server, namespace):
    entering, may_enter = threading.Event(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def slow_start():
        if not entering.is_set():
            entering.set()
            await may_enter.wait()
        yield

    app = Queuety(server.url, namespace=namespace, lifespan=slow_start)

    async def dispatch():
        async with app:
            return await waiting(app).dispatch()

    first = asyncio.create_task(dispatch())
    await eventually(entering.is_set)
    try:
        with pytest.raises(ConfigurationError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, dispatch())
    finally:
        may_enter.set()
    assert await first


async def test_discarded_job_options_warn_and_used_ones_do_not(app):
    job = app.job(count)
    with pytest.warns(RuntimeWarning, match=r"count.with_options\(\) was discarded") as caught:
        job.with_options(delay=60)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        await job.with_options(queue="later").with_options(delay=60).enqueue()
        await job.with_options(delay=60).enqueue_many([])
        app.schedule(job.with_options(queue="later"), every=60)
        app.machine("m").state("on").after(1, None, enqueue=job.with_options(queue="q")).build()
    assert not [warning for warning in caught if "with_options" in str(warning.message)]


async def test_an_awaited_effect_is_explained(h):
    job = h.app.job(count)

    async def eager(ctx):
        await ctx.enqueue(job)

    machine_id = await working(h.app, eager).max_attempts(1).dispatch()
    await h.drain()
    assert "omit `await`" in (await h.app.machine_status(machine_id)).error_message
