"""The two web examples, as processes of the real servers that their docstrings name."""

import shutil

from tests.conftest import ROOT
from tests.support.waiting import eventually
from tests.web.hosts import frames, read_stream

PROMPT = " ".join(f"word{number}" for number in range(12))
REPLY = f"(Stand-in model) You said: {PROMPT} "


def is_chunk(frame):
    return frame.event == "chunk"


def is_idle(frame):
    return frame.data == {"state": "idle"} and frame.id != "1"


def text_of(found):
    return "".join(frame.data["text"] for frame in found if is_chunk(frame))


async def test_four_processes_serve_a_stream_that_is_dropped_at_every_frame(service, observer):
    async def all_four_work():
        return len({worker.pid for worker in await observer.list_workers()}) == 4

    await service.start_chat("--workers", "4")
    await eventually(all_four_work, timeout=60)
    client, chat = service.client, await service.create("/chats")
    await client.post(f"{chat}/messages", json={"text": PROMPT})
    found = []
    while not (found and is_idle(found[-1])):
        after = found[-1].id if found else None
        found += await read_stream(client, f"{chat}/stream", after, until=lambda frame: True)
    assert text_of(found) == REPLY
    assert found == await read_stream(client, f"{chat}/stream", until=is_idle)
    assert (await client.get("/queuety/")).status_code == 401
    assert (await client.get("/queuety/", auth=("admin", "p"))).status_code == 200

    async with client.stream("GET", f"{chat}/stream") as open_stream:
        await service.stop()
        # A reply that was cut off, and not ended, would raise here.
        assert [frame async for frame in frames(open_stream)][:1] in ([], found[:1])
    assert await observer.list_workers() == []


async def test_a_reply_outlives_a_restart_in_the_middle_of_its_stream(service):
    await service.start_chat()
    client, chat = service.client, await service.create("/chats")
    await client.post(f"{chat}/messages", json={"text": PROMPT * 3})
    found = []
    async with client.stream("GET", f"{chat}/stream") as response:
        async for frame in frames(response):
            found.append(frame)
            if text_of(found) == "(Stand-in " and is_chunk(frame):
                await service.stop()
    await service.start_chat()
    if not is_idle(found[-1]):
        found += await read_stream(client, f"{chat}/stream", found[-1].id, until=is_idle)
    assert text_of(found) == f"(Stand-in model) You said: {PROMPT * 3} "


async def test_reload_ends_open_streams_and_runs_the_new_code(service, observer, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "fastapi_chat", tmp_path / "chat")
    await service.start("-m", "uvicorn", "main:api", "--reload", "--port", cwd=folder)
    client, chat = service.client, await service.create("/chats")
    async with client.stream("GET", f"{chat}/stream") as response:
        arriving = frames(response)
        first = await anext(arriving)
        source = folder / "main.py"
        source.write_text(source.read_text().replace("said:", "wrote:"))
        assert [frame async for frame in arriving] == []
    await eventually(service.answers, timeout=60)
    await client.post(f"{chat}/messages", json={"text": "hello"})
    found = await read_stream(client, f"{chat}/stream", first.id, until=is_idle)
    assert text_of(found) == "(Stand-in model) You wrote: hello "
    assert len(await observer.list_workers()) == 1
    await service.stop()


async def test_the_approval_service_keeps_a_claim_over_a_restart(service, observer):
    await service.start("examples/aiohttp_approvals.py")
    client, approver = service.client, {"authorization": "Bearer t"}
    assert (await client.post("/expenses", json={"title": "x", "amount": 0})).status_code == 422
    small = await service.create("/expenses", title="Tea", amount=4)
    assert (await read_stream(client, f"{small}/stream"))[-2].data == {"state": "paid"}

    large = await service.create("/expenses", title="Laptop", amount=1800)
    async with client.stream("GET", f"{large}/stream") as response:
        arriving = frames(response)
        found = [await anext(arriving), await anext(arriving)]
        await service.stop()
        assert [frame async for frame in arriving] == []
    assert await observer.list_workers() == []

    await service.start("examples/aiohttp_approvals.py")
    assert (await client.post(f"{large}/approve")).status_code == 403
    assert (await client.post(f"{large}/approve", headers=approver)).status_code == 422
    seen = {"headers": approver, "params": {"visit": (await client.get(large)).json()["visit"]}}
    assert (await client.post(f"{large}/approve", **seen)).status_code == 202
    found += await read_stream(client, f"{large}/stream", found[-1].id)
    states = [frame.data["state"] for frame in found[:-1]]
    assert states == ["triage", "awaiting_decision", "paying", "paid"]
    assert (await client.post(f"{large}/reject", **seen)).status_code == 409
    assert (await client.get("/queuety/api/machines")).status_code == 403
    assert len((await client.get("/queuety/api/machines", headers=approver)).json()["items"]) == 2
