import contextlib
import contextvars
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from queuety_async import ConfigurationError, EventRejected, InvalidValue, Queuety
from queuety_async.kernel.blocking import loop
from queuety_async.sync import BlockingJobHandle
from queuety_async.telemetry.tracing import instrument
from tests.support.servers import wait_until


def test_jobs_are_enqueued_and_followed_with_nothing_entered(app, add):
    first, second = add.sync.enqueue(1, b=2), add.sync.with_options(priority="high").enqueue(5)
    many = add.sync.enqueue_many({"a": n} for n in range(3))
    assert isinstance(first, BlockingJobHandle)
    assert (first.info().status, app.sync.get_job(first.id)) == ("pending", first)
    with app.sync.worker() as worker:
        assert [job.result(10) for job in (first, second, *many)] == [3, 5, 0, 1, 2]
        worker.until_idle()
    with pytest.raises(InvalidValue, match="'add'"):
        add.sync.enqueue("one")


def test_a_run_is_steered_and_watched_as_a_plain_iterator(app, ticket):
    run = app.sync.get_run(ticket.sync.dispatch({"subject": "Login fails"}))
    watching, abandoned = run.watch(), app.sync.machine_watch(run.id)
    assert next(watching) == next(abandoned)
    with pytest.raises(EventRejected):
        run.send("reopen")
    run.send("close")
    assert "transitioned" in [event.event for event in watching]
    assert run.status().current_state == "closed"
    del abandoned
    wait_until(lambda: not any(s.hints.subscriptions for s in app._runtime.blocking.store.shards))


def test_what_the_caller_iterates_runs_in_its_own_thread(add):
    class Rows:
        def __iter__(self):
            yield {"a": threading.get_ident()}

    (job,) = add.sync.enqueue_many(Rows())
    assert job.info().arguments == {"a": threading.get_ident()}


def test_many_threads_share_one_app(app, add):
    with ThreadPoolExecutor(8) as pool:
        ids = {job.id for job in pool.map(add.sync.enqueue, range(400))}
    assert len(ids) == app.sync.queue_stats().pending == 400


def test_a_lone_caller_enqueues_without_the_loop(app, add, monkeypatch):
    if sum(len(server.shards) for server in app.sync.server_info()) > 1:
        pytest.skip("only a namespace of one shard is called directly")
    add.sync.enqueue(1)
    with monkeypatch.context() as patched:
        patched.delattr(loop.asyncio, "run_coroutine_threadsafe")
        add.sync.enqueue(2)
        keyed = add.with_options(unique=True).sync
        assert keyed.enqueue(3) == keyed.enqueue(3)
    assert app.sync.queue_stats().pending == 3


async def test_blocking_calls_work_beside_an_entered_app_and_in_its_handlers(app, add):
    def service(number):
        return add.sync.enqueue(number).id

    @app.job
    def in_a_thread(number: int) -> str:
        return service(number)

    @app.job
    async def on_the_loop(number: int) -> str:
        return service(number)

    async with app, app.worker():
        for number, job in enumerate([in_a_thread, on_the_loop]):
            inner = await app.get_job(job.sync.enqueue(number).id).result(10)
            assert await app.get_job(inner).result(10) == number
    assert add.sync.enqueue(1).info().status == "pending"


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_forked_children_have_senders_and_ids_of_their_own(app, add, ticket):
    def work():
        for number in range(20):
            add.sync.enqueue(number)
            ticket.sync.dispatch()

    work()
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    work()
    for child in children:
        child.join(30)
        assert child.exitcode == 0
    work()
    assert app.sync.queue_stats().pending == len(app.sync.list_runs(limit=200)) == 120


def test_the_callers_trace_crosses_into_the_job_and_the_run(app):
    provider = TracerProvider()
    instrument(app, provider)

    @app.job
    def carrier(ctx) -> str:
        return ctx.carrier

    async def note(ctx):
        return {"carrier": ctx.carrier}

    with provider.get_tracer("test").start_as_current_span("request") as span:
        jobs = [carrier.sync.enqueue() for _ in range(3)]
        run = app.sync.get_run(app.workflow("traced").then(note).sync.dispatch())
    with app.sync.worker():
        carriers = [*(job.result(10) for job in jobs), run.wait(timeout=10).state["carrier"]]
    assert all(f"{span.get_span_context().trace_id:032x}" in each for each in carriers)


def test_the_lifespan_runs_only_for_a_guard_that_takes_ctx(server, namespace):
    seen, caller = [], contextvars.ContextVar("caller", default=None)

    @contextlib.asynccontextmanager
    async def lifespan():
        seen.append("entered")
        yield "the deps"
        seen.append("left")

    def has_deps(ctx):
        with pytest.raises(ConfigurationError, match="own event loop"):
            app.sync.list_queues()
        return ctx.deps == "the deps" and caller.get() is None

    app = Queuety(server.url, namespace=namespace, lifespan=lifespan)
    door = app.machine("door").state("shut").on("push", "open", has_deps).state("open", "completed")
    caller.set("a request")
    runs = [app.sync.get_run(door.sync.dispatch()) for _ in range(2)]
    assert seen == []
    assert [run.call("push").current_state for run in runs] == ["open", "open"]
    app.sync.close()
    assert seen == ["entered", "left"]


def test_ctrl_c_cancels_a_wait_and_the_process_goes_on(spawn):
    program = """
import os, signal, time
from queuety_async import Queuety
signal.signal(signal.SIGINT, signal.default_int_handler)
app = Queuety(namespace=os.environ["TEST_NAMESPACE"])
@app.job
def idle(): ...
job = idle.sync.enqueue()
try:
    job.result()
except KeyboardInterrupt:
    while any(shard.hints.subscriptions for shard in app._runtime.blocking.store.shards):
        time.sleep(0.01)
    print(job.info().status)
"""
    process = spawn("-c", program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "waiting_without_a_worker" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20) == ("pending\n", "")


def test_a_script_leaves_the_embedded_server_cleanly(spawn, tmp_path):
    program = "from queuety_async import Queuety; print(Queuety('embedded').sync.list_queues())"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = spawn("-c", program, env={"QUEUETY_DATA_DIR": str(tmp_path)}, **options)
    assert process.communicate(timeout=30) == ("[]\n", "")
    wait_until(lambda: not (tmp_path / "server.pid").exists())


def test_a_thread_can_connect_after_the_main_one_has_ended(spawn, server):
    program = """
import concurrent.futures.thread, os, threading
from queuety_async import Queuety
app = Queuety(namespace=os.environ["TEST_NAMESPACE"])
def later():
    threading.main_thread().join()
    print(app.sync.list_queues())
threading.Thread(target=later).start()
"""
    if (3, 12) <= sys.version_info < (3, 12, 3):
        pytest.skip("this Python starts no thread by then")
    by_name = {"QUEUETY_REDIS_URL": server.url.replace("127.0.0.1", "localhost")}
    process = spawn("-c", program, env=by_name, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.communicate(timeout=30) == (b"[]\n", b"")


def test_a_notebook_cell_that_runs_again_redefines_its_handlers(spawn, tmp_path):
    program = """
from IPython.core.interactiveshell import InteractiveShell
run = lambda cell: InteractiveShell.instance().run_cell(cell).raise_error()
run("import os, queuety_async; app = queuety_async.Queuety(namespace=os.environ['TEST_NAMESPACE'])")
for version in (1, 2):
    run(f'''
@app.job
def answer(): return {version}
class Step:
    def handle(self): return dict(version={version})
flow = app.workflow("flow").then(Step)
app.schedule(answer, every=3600)
''')
    run('''
with app.sync.worker():
    print(answer.sync.enqueue().result(10), app.sync.workflow_wait(flow.sync.dispatch()).state)
''')
"""
    process = spawn("-c", program, env={"IPYTHONDIR": str(tmp_path)}, stdout=subprocess.PIPE)
    assert process.communicate(timeout=60)[0] == b"1 {'version': 1}\n2 {'version': 2}\n"


def test_a_migrations_transform_runs_in_the_callers_thread_and_may_block(app, ticket):
    ids = [ticket.sync.dispatch({"n": n}) for n in range(200)]

    def backfill(state):
        if state["n"] == 0:
            raise LookupError("no such row")
        return {"thread": threading.get_ident(), "pending": app.sync.queue_stats().pending}

    async def awaited(state):
        return state | {"awaited": True}

    report = app.sync.migrate_machines(ticket.version("2"), transform=backfill)
    assert list(report.skipped) == ids[:1]
    app.sync.migrate_machine(ids[1], ticket.version("3"), {}, awaited)
    state = app.sync.machine_status(ids[1]).state
    assert state == {"thread": threading.get_ident(), "pending": 0, "awaited": True}
