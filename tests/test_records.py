"""What calls return can go straight out of a FastAPI route."""

import httpx
import msgspec
import pytest
from fastapi import FastAPI
from pydantic import TypeAdapter

import queuety_async as q
from queuety_async import MachineRow, MachineStatus, MachineTrace
from queuety_async.model.returned import Returned

EXPORTED = (getattr(q, name) for name in q.__all__)
RECORDS = [each for each in EXPORTED if isinstance(each, type) and issubclass(each, Returned)]


@pytest.mark.parametrize("annotated", [True, False])
@pytest.mark.parametrize(
    ("call", "result"),
    [
        (lambda app, machine_id: app.machine_status(machine_id), MachineStatus | None),
        (lambda app, machine_id: app.machine_trace(machine_id), MachineTrace),
        (lambda app, _: app.list_machines(), list[MachineRow]),
    ],
)
async def test_a_route_returns_a_result_as_json(app, call, result, annotated):
    ticket = app.machine("ticket").state("open").on("close", "closed").state("closed", "completed")
    machine_id = await ticket.dispatch({"subject": "Login fails"})
    api = FastAPI()

    @api.get("/", response_model=result if annotated else None)
    async def show():
        return await call(app, machine_id)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(api)) as client:
        reply = await client.get("http://test/")
    assert msgspec.json.decode(reply.content, type=result) == await call(app, machine_id)


@pytest.mark.parametrize("record", RECORDS)
def test_each_result_has_a_schema_with_its_fields(record):
    schema = TypeAdapter(record).json_schema(mode="serialization")
    assert list(schema["properties"]) == list(record.__struct_fields__)


async def test_each_call_returns_the_exported_type_with_fields_as_declared(h):
    app = h.app

    @app.job(concurrency_group="printer")
    async def label(ctx) -> None:
        ctx.send(machine_id, "unheard_of")

    async def draft(ctx):
        await ctx.put_artifact("draft", {"n": 1})

    machine = app.machine("ticket").state("open").on("note", None)
    machine_id, receipt = await machine.dispatch(), await machine.send("k", "note", start_with={})
    workflow_id = await app.workflow("review").then(draft).wait_for_approval().dispatch()
    await app.set_budget(group="printer", concurrency=1)
    job = await label.enqueue()
    app.schedule(label, every=3600, overlap=q.Overlap.SKIP)
    await h.drain()
    async with app.worker(queues=["unused"]) as worker:
        health = worker.health()
    results = {
        q.Receipt: receipt,
        q.Artifact: await app.workflow_artifact(workflow_id, "draft"),
        q.BudgetUsage: await app.budget_usage(group="printer"),
        q.HandlerStats: (await app.handler_stats())[0],
        q.JobInfo: await job.info(),
        q.LeafCount: (await app.leaf_counts())[0],
        q.MachineCount: (await app.machine_counts())[0],
        q.MachineRow: (await app.list_machines())[0],
        q.MachineStatus: await app.machine_status(machine_id),
        q.MigrationReport: await app.migrate_machines(machine.version("2"), dry_run=True),
        q.QueueStats: await app.queue_stats(),
        q.RunRow: (await app.list_runs())[0],
        q.RunStatus: await app.get_run(workflow_id).status(),
        q.ScheduleInfo: (await app.list_schedules())[0],
        q.ServerInfo: (await app.server_info())[0],
        q.TimelineEvent: (await app.machine_timeline(machine_id))[0],
        q.UndeliveredEvent: (await app.undelivered_events())[0],
        q.WorkerHealth: health,
        q.WorkerInfo: (await app.list_workers())[0],
        q.WorkflowEvent: (await app.workflow_timeline(workflow_id))[0],
        q.WorkflowRow: (await app.list_workflows())[0],
        q.WorkflowState: await app.workflow_status(workflow_id),
        q.WorkflowTrace: await app.workflow_trace(workflow_id),
    }
    for declared, result in results.items():
        assert type(result) is declared
        written = msgspec.json.encode(result)
        assert msgspec.json.encode(msgspec.json.decode(written, type=declared)) == written
    assert isinstance(label, q.JobFunction)
    assert isinstance(await app.list_workflows(), q.Page)
    assert receipt.outcome is q.Outcome.APPLIED
    assert results[q.UndeliveredEvent].reason is q.RejectReason.NO_TRANSITION
    assert results[q.WorkflowState].status is q.WorkflowStatus.WAITING_FOR_SIGNAL
