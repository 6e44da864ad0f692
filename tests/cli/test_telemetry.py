import subprocess

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import CollectorRegistry

from queuety_async import Permanent, Queuety, RetryAfter, StoreError
from queuety_async.telemetry import metrics, tracing
from tests.support.servers import RedisServer

OWN_REGISTRY = """
import asyncio, os
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
from queuety_async import Queuety
from queuety_async.telemetry.metrics import instrument

app, registry = Queuety(namespace=os.environ["TEST_NAMESPACE"]), CollectorRegistry()
multiprocess.MultiProcessCollector(registry)
metrics = instrument(app, registry)

@app.job
async def ping(): ...

async def main():
    async with app, app.worker():
        await (await ping.enqueue()).result(timeout=20)
        await metrics.refresh()
        print(generate_latest(registry).decode())

asyncio.run(main())
"""


def title(span):
    """A name that tells handlers apart."""
    if span.kind is not SpanKind.CONSUMER:
        return span.name
    return f"{span.attributes['queuety.kind']} {span.attributes['queuety.handler']}"


class Spans:
    def __init__(self):
        self._exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.open = self.provider.get_tracer("test").start_as_current_span

    @property
    def all(self):
        return self._exporter.get_finished_spans()

    def parents(self):
        names = {span.context.span_id: title(span) for span in self.all}
        return {title(span): span.parent and names[span.parent.span_id] for span in self.all}


@pytest.fixture
def spans(h):
    recorded = Spans()
    for _ in range(2):
        tracing.instrument(h.app, recorded.provider)
    return recorded


async def test_a_trace_follows_an_event_through_actions_children_and_jobs(h, spans):
    app = h.app

    @app.job
    async def notify(): ...

    def research():
        with spans.open("in a thread"):
            return "found"

    child = app.machine("child").state("a").action(research).on("found", "b")
    child = child.state("b", "completed")

    async def plan():
        return "planned"

    async def delegate(ctx):
        ctx.start(child, on_done="answered")
        ctx.enqueue(notify)
        return "delegated"

    async def summarise():
        return "summarised"

    def is_polite():
        return True

    # fmt: off
    parent = (
        app.machine("parent")
        .state("idle").on("ask", "planning", is_polite)
        .state("planning").action(plan).on("planned", "delegating")
        .state("delegating").action(delegate).on("delegated", "waiting")
        .state("waiting").on("answered", "summarising")
        .state("summarising").action(summarise).on("summarised", "done")
        .state("done", "completed")
    )
    # fmt: on
    with spans.open("another request"):
        run = await parent.dispatch()
    with spans.open("request"):
        await app.machine_event(run, "ask")
    await h.drain()
    assert spans.parents() == {
        "another request": None,
        "request": None,
        "guard is_polite": "request",
        "action plan": "request",
        "action delegate": "action plan",
        "action research": "action delegate",
        "in a thread": "action research",
        "job notify": "action delegate",
        "action summarise": "action delegate",
    }
    assert len(spans.all) == 9


async def test_each_attempt_of_a_job_is_a_span_under_its_sender_with_its_baggage(h, spans):
    @h.app.job(backoff=1)
    async def flaky(ctx):
        if ctx.attempt == 1:
            raise ValueError("not yet")
        return baggage.get_baggage("tenant")

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with spans.open("request") as request:
        job = await flaky.enqueue()
    context.detach(token)
    await h.advance(10)
    send, _, first, second = spans.all
    assert await job.result() == "acme"
    assert first.parent.span_id == second.parent.span_id == send.context.span_id
    assert send.parent.span_id == request.get_span_context().span_id
    assert (first.status.status_code, first.events[0].name) == (StatusCode.ERROR, "exception")
    assert second.status.is_ok
    assert second.attributes["queuety.attempt"] == 2
    assert second.attributes["queuety.run_id"] == job.id


async def test_work_sent_outside_a_trace_starts_its_own(h, spans):
    @h.app.job
    async def alone(): ...

    async def act():
        return "go"

    machine = h.app.machine("m").state("a").action(act).on("go", "b")
    await machine.state("b", "completed").dispatch()
    await alone.enqueue()
    with spans.open("unrelated"):
        await h.drain()
    roots = dict.fromkeys(["unrelated", "send default", "action act"])
    assert spans.parents() == roots | {"job alone": "send default"}


def conventional(span):
    return {k: v for k, v in span.attributes.items() if not k.startswith("queuety.")}


def messaging(operation, queue):
    return {
        "messaging.system": "queuety",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
    }


async def test_a_jobs_spans_follow_the_messaging_conventions(h, spans):
    @h.app.job(queue="mail")
    async def deliver(how):
        if how != "completed":
            raise Permanent("no") if how == "failed" else RetryAfter(60)

    jobs = [await deliver.enqueue("completed")]
    jobs += await deliver.enqueue_many([{"how": "failed"}, {"how": "postponed"}])
    await h.drain()
    one, batch, *attempts = spans.all
    assert {(span.name, span.kind) for span in (one, batch)} == {("send mail", SpanKind.PRODUCER)}
    assert conventional(one) == messaging("send", "mail")
    assert conventional(batch) == messaging("send", "mail") | {"messaging.batch.message_count": 2}
    by_id = {span.attributes["messaging.message.id"]: span for span in attempts}
    errors = ({}, {"error.type": f"{Permanent.__module__}.Permanent"}, {})
    for job, sender, error in zip(jobs, (one, batch, batch), errors, strict=True):
        span, named = by_id[job.id], {"messaging.message.id": job.id}
        assert (span.name, span.kind) == ("process mail", SpanKind.CONSUMER)
        assert conventional(span) == messaging("process", "mail") | named | error
        assert [link.context.span_id for link in span.links] == [sender.context.span_id]
        assert span.status.is_ok == (not error)


async def test_a_run_is_a_conversation_and_a_guard_takes_no_message(h, spans):
    async def act(ctx):
        return {"key": ctx.idempotency_key, "_event": "go"}

    def allows():
        return True

    machine = h.app.machine("m").state("a").action(act).on("go", "b", allows)
    run = await machine.state("b", "completed").dispatch()
    await h.drain()
    action, guard = spans.all
    assert (action.name, action.links) == ("process default", ())
    assert conventional(action) == messaging("process", "default") | {
        "messaging.message.id": (await h.app.machine_status(run)).state["key"],
        "messaging.message.conversation_id": run,
    }
    assert (guard.name, guard.kind, conventional(guard)) == ("guard allows", SpanKind.INTERNAL, {})


async def test_an_enqueue_that_fails_says_why():
    async def ping(): ...

    with RedisServer() as server:
        async with Queuety(server.url, call_timeout=0.5) as app:
            spans, job = Spans(), app.job(ping)
            tracing.instrument(app, spans.provider)
            server.kill()
            with pytest.raises(StoreError) as raised:
                await job.enqueue()
    assert spans.all[0].attributes["error.type"].endswith(f".{raised.type.__name__}")


def test_a_users_multiprocess_registry_has_each_figure_once(spawn, tmp_path):
    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    for total in (1, 2):
        scrape = spawn("-c", OWN_REGISTRY, env=env, stdout=subprocess.PIPE, text=True)
        lines = scrape.communicate(timeout=60)[0].splitlines()
        counts = [line.split()[-1] for line in lines if line.startswith("queuety_attempts_total")]
        assert counts == [f"{total}.0"]
        assert lines.count("queuety_workers 1.0") == 1


async def test_metrics_count_attempts_and_show_what_redis_holds(h):
    registry = CollectorRegistry()
    measured = metrics.instrument(h.app, registry)
    assert metrics.instrument(h.app) is measured

    @h.app.job(queue='a "queue"')
    async def work(how):
        if how != "completed":
            raise Permanent("no") if how == "failed" else RetryAfter(60)

    outcomes = ("completed", "failed", "postponed")
    await work.enqueue_many({"how": how} for how in outcomes)
    await h.app.set_budget(group="llm", concurrency=3)
    await h.app.machine("m").state("a").on("go", "b").state("b", "completed").dispatch()
    await h.drain()
    assert b'queue="a \\"queue\\""' in await measured.render()

    def value(metric, **labels):
        return registry.get_sample_value(f"queuety_{metric}", labels)

    job = {"kind": "job", "handler": "work", "queue": 'a "queue"'}
    assert [value("attempts_total", **job, outcome=each) for each in outcomes] == [1, 1, 1]
    assert value("attempt_duration_seconds_count", **job) == 3
    assert value("attempts_running", **job) == 0
    assert value("queue_work", queue='a "queue"', status="dead") == 1
    assert value("budget_concurrency", group="llm", queue="") == 3
    assert value("machines", name="m", state="a", status="waiting_event") == 1
    assert value("machine_leaves", name="m", state="a") == 1
    assert value("workers") == value("redis_up") == 1


async def test_figures_are_dropped_while_redis_is_away():
    with RedisServer() as server:
        async with Queuety(server.url, call_timeout=0.5) as app:
            measured = metrics.instrument(app, CollectorRegistry())
            assert b"queuety_workers 0" in await measured.render()
            server.kill()
            page = await measured.render()
    assert b"queuety_redis_up 0" in page
    assert b"queuety_workers" not in page


async def test_a_trace_follows_a_workflow_through_branches_and_a_signal(h, spans):
    async def split():
        return {"parts": [1]}

    async def left(): ...

    async def right(): ...

    async def each(item): ...

    async def merge(): ...

    async def finish(): ...

    flow = h.app.workflow("w").then(split).parallel([left, right]).for_each("parts", each)
    flow = flow.then(merge).wait_for_signal("go").then(finish)
    with spans.open("dispatch"):
        run = await flow.dispatch()
    await h.drain()
    with spans.open("signal"):
        await h.app.signal(run, "go")
    await h.drain()
    traces = {title(span).split()[-1]: span.context.trace_id for span in spans.all}
    steps = ("split", "left", "right", "each", "merge")
    assert {step: traces[step] for step in steps} == dict.fromkeys(steps, traces["dispatch"])
    assert traces["finish"] == traces["signal"]

    registry = CollectorRegistry()
    await metrics.instrument(h.app, registry).refresh()
    assert registry.get_sample_value("queuety_workflows", {"name": "w", "status": "completed"}) == 1


async def test_a_figure_of_the_namespace_is_served_once_for_all_processes(h):
    measured = metrics.instrument(h.app, CollectorRegistry())
    await h.app.machine("m").state("a").on("go", "b").state("b", "completed").dispatch()
    await measured.refresh()
    families = list(measured.registry.collect())
    lines = metrics.render_processes({0: families, 1: families}).decode().splitlines()
    assert [line for line in lines if line.startswith("queuety_machine")] == [
        'queuety_machines{name="m",state="a",status="waiting_event"} 1.0',
        'queuety_machine_leaves{name="m",state="a"} 1.0',
    ]
