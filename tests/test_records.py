"""What calls return can go straight out of a FastAPI route."""

import httpx
import msgspec
import pytest
from fastapi import FastAPI
from pydantic import TypeAdapter

import queuety_async
from queuety_async import MachineRow, MachineStatus, MachineTrace
from queuety_async.model.record import Record

EXPORTED = (getattr(queuety_async, name) for name in queuety_async.__all__)
RECORDS = [each for each in EXPORTED if isinstance(each, type) and issubclass(each, Record)]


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
