"""The JSON routes, each under uvicorn and under aiohttp."""

import pytest

from queuety_async import Permanent
from tests.support.waiting import eventually

UNKNOWN = "00-" + "0" * 24


async def get(client, path, **query):
    response = await client.get(f"api/{path}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def post(client, path, expected, /, **body):
    response = await client.post(f"api/{path}", json=body)
    assert response.status_code == expected, response.text
    return response.json() if response.content else None


async def test_a_machine_is_started_driven_and_inspected(app, client, review):
    start = {"name": "review", "state": {"big": 2**70}, "idempotency_key": "k"}
    run_id = (await post(client, "machines", 201, **start))["id"]
    again = await post(client, "machines", 201, **start)
    assert (again["id"], "already has that key" in again["warning"]) == (run_id, True)
    at, event = f"machines/{run_id}", {"event": "write", "payload": {"topic": "é"}, "event_id": "1"}
    assert (await post(client, f"{at}/events", 200, **event))["outcome"] == "applied"
    assert (await post(client, f"{at}/events", 200, **event))["outcome"] == "duplicate"
    async with app.worker():
        await app.machine_wait(run_id, "reviewing", timeout=20)

    status = await get(client, at)
    assert status["state"] == {"big": 2**70, "topic": "é", "draft": "secret draft"}
    assert status["available_events"] == ["approve", "redo"]
    assert (await get(client, f"{at}/state", at=1))["state"] == {"big": 2**70}
    events = (await get(client, f"{at}/timeline", offset=2, limit=2))["items"]
    assert [(e["event"], e["state_after"]) for e in events] == [
        ("event_received", None),
        ("transitioned", None),
    ]
    trace = await get(client, f"{at}/trace", with_state="true")
    assert trace["events"][-1]["state_after"] == status["state"]
    assert (await get(client, f"{at}/definition"))["initial"] == "idle"
    assert len((await get(client, f"{at}/artifacts"))["items"]) == 1
    assert (await get(client, f"{at}/artifacts/notes%2Ffirst%20draft"))["content"] == "Dear reader"
    assert [row["count"] for row in (await get(client, "machine-counts"))["items"]] == [1]


async def test_a_refused_event_is_a_409_that_says_what_would_be_taken(client, review):
    at = f"machines/{await review.dispatch()}/events"
    refusal = await post(client, at, 409, event="approve")
    assert (refusal["reason"], refusal["available_events"]) == ("no_transition", ["write"])
    assert (await post(client, at, 409, event="write", if_visit=7))["reason"] == "stale_visit"


async def test_control_calls_apply_or_answer_409(app, client, review):
    run_id = await review.dispatch({"broken": True})
    at = f"machines/{run_id}"
    await post(client, f"{at}/pause", 204)
    assert (await get(client, at))["status"] == "paused"
    await post(client, f"{at}/resume", 204)
    assert (await post(client, f"{at}/retry", 409))["error"] == "wrong_status"
    async with app.worker():
        assert (await app.machine_call(run_id, "write", timeout=20)).status == "failed"
    await post(client, f"{at}/retry", 204)
    assert (await get(client, at))["status"] == "running"
    copy = (await post(client, f"{at}/fork", 201, at_event=1))["id"]
    assert (await get(client, f"machines/{copy}"))["current_state"] == "idle"
    await post(client, f"{at}/cancel", 204)
    assert (await get(client, at))["status"] == "cancelled"
    assert (await client.delete(f"api/{at}")).status_code == 204
    assert await app.machine_status(run_id) is None


async def test_lists_filter_and_page(app, client, review):
    ids = [await review.dispatch() for _ in range(5)]
    await app.cancel_machine(ids.pop())
    first = await get(client, "machines", limit=3, status="waiting_event", name="review")
    rest = await get(client, "machines", limit=3, status="waiting_event", cursor=first["cursor"])
    assert sorted(row["id"] for row in first["items"] + rest["items"]) == sorted(ids)
    assert rest["cursor"] is None
    assert (await get(client, "machines", version="v2"))["items"] == []


async def test_a_workflow_is_started_signalled_and_rewound(app, client, report):
    run_id = (await post(client, "workflows", 201, name="report"))["id"]
    at = f"workflows/{run_id}"
    async with app.worker():
        await app.workflow_wait(run_id, "waiting_for_signal", timeout=20)
        assert (await get(client, at))["waiting_for"] == ["go"]
        copy = (await post(client, f"{at}/fork", 201))["id"]
        await post(client, f"workflows/{copy}/cancel", 204)
        await post(client, f"{at}/signals", 200, signal="go", data={"by": "qa"})
        done = await app.workflow_wait(run_id, timeout=20)
    assert done.state == {"rows": 3, "go": {"by": "qa"}, "published": True}
    listed = await get(client, "workflows", status="completed")
    assert [row["id"] for row in listed["items"]] == [run_id]
    counts = (await get(client, "workflow-counts"))["items"]
    assert {"name": "report", "status": "completed", "count": 1} in counts
    assert (await get(client, f"{at}/trace"))["events"][-1]["event"] == "workflow_completed"
    await post(client, f"{at}/rewind", 204, to_step="gather")
    assert (await get(client, at))["state"] == {"rows": 3}


async def test_jobs_and_dead_letters(app, client):
    @app.job(queue="mail")
    async def send(to: str):
        raise Permanent(f"no such box: {to}")

    assert "to" in (await post(client, "jobs", 422, name="send", arguments={"to": 1}))["message"]
    asked = {"name": "send", "arguments": {"to": "a"}}
    ids = [(await post(client, "jobs", 201, **asked, priority="high"))["id"] for _ in range(3)]
    later = (await post(client, "jobs", 201, **asked, delay=3600))["id"]
    assert {job["id"] for job in (await get(client, "jobs", queue="mail"))["items"]} == set(ids)
    await post(client, f"jobs/{later}/cancel", 204)
    assert (await get(client, f"jobs/{later}"))["status"] == "cancelled"

    async def all_are_dead():
        return len((await get(client, "dead-letters"))["items"]) == 3

    async with app.worker():
        await eventually(all_are_dead)
        assert len((await get(client, "workers"))["items"]) == 1
        assert (await get(client, "handlers"))["items"][0]["failed"] == 3
    await post(client, f"jobs/{ids[0]}/retry", 204)
    assert (await client.delete(f"api/jobs/{ids[1]}")).status_code == 204
    assert await post(client, "dead-letters/purge", 200, older_than=3600) == {"count": 0}
    assert await post(client, "dead-letters/retry", 200, queue="mail") == {"count": 1}
    assert (await app.queue_stats("mail")).pending == 2


async def test_queues_and_budgets(app, client):
    await post(client, "queues/eu%2Fmail/pause", 204)
    assert (await get(client, "queues/eu%2Fmail"))["paused"]
    assert [queue["queue"] for queue in (await get(client, "queues"))["items"]] == ["eu/mail"]
    await post(client, "queues/eu%2Fmail/resume", 204)
    assert not (await app.queue_stats("eu/mail")).paused

    await post(client, "budgets", 200, group="tenant:*", concurrency=2, rate=5)
    usage = await post(client, "budgets", 200, group="tenant:*", rate=None)
    assert (usage["concurrency"], usage["rate"]) == (2, None)
    await post(client, "budgets", 422, group="llm", concurrency=-1)
    assert (await client.delete("api/budgets", params={"group": "tenant:*"})).status_code == 204
    assert (await get(client, "budgets"))["items"] == []


async def test_an_undelivered_event_is_listed_and_discarded(app, client, review):
    run_id = await review.dispatch()
    await app.machine_event(run_id, "write")
    await app.machine_event(run_id, "approve", {"by": "qa"})
    await app.cancel_machine(run_id)
    (lost,) = (await get(client, "undelivered"))["items"]
    assert (await client.delete(f"api/undelivered/{lost['id']}")).json()["payload"] == {"by": "qa"}
    assert await app.undelivered_events() == []


async def test_what_is_unknown_is_a_404(client, review, report):
    machine_id, workflow_id = await review.dispatch(), await report.dispatch()
    runs = [f"{kind}/{each}" for kind in ("machines", "workflows") for each in (UNKNOWN, "junk")]
    runs += f"machines/{workflow_id}", f"workflows/{machine_id}"
    paths = [run + part for run in runs for part in ("", "/timeline", "/trace", "/stream")]
    paths += f"machines/{machine_id}/state?at=99", f"machines/{machine_id}/artifacts/none"
    for path in [*paths, f"jobs/{UNKNOWN}", "nothing"]:
        response = await client.get(f"api/{path}")
        assert (response.status_code, response.json()["error"]) == (404, "not_found"), path
    await post(client, f"machines/{workflow_id}/events", 404, event="go")
    await post(client, "jobs", 404, name="nothing")
    await post(client, "machines", 404, name="report")
    assert "'review'" in (await post(client, "machines", 404, name="reviw"))["message"]
    assert (await client.put("api/machines")).headers["allow"] == "GET, POST"


BAD_BODIES = {
    b"": "missing required field `event`",
    b"{": "not JSON",
    b"[]": "Expected `object`",
    b'{"event": "\xff"}': "not JSON",
    b'{"event": "\\ud800"}': "not JSON",
    b'{"event": ""}': "non-empty",
    b'{"event": "write", "paylod": {}}': "unknown field `paylod`",
    b'{"event": "write", "payload": [1]}': "$.payload",
    b'{"event": "write", "payload": {"n": NaN}}': "not JSON",
    b'{"event": "write", "payload": {"n": ' + b"[" * 200 + b"]" * 200 + b"}}": "nested",
    b'{"event": "write", "payload": {"n": ' + b"[" * 50_000 + b"]" * 50_000 + b"}}": "nested",
}


async def test_a_bad_body_is_refused_with_its_cause_and_changes_nothing(app, client, review):
    run_id = await review.dispatch()
    url, before = f"api/machines/{run_id}/events", await app.machine_status(run_id)
    for body, cause in BAD_BODIES.items():
        response = await client.post(url, content=body)
        assert response.status_code == 422, body[:60]
        assert cause in response.json()["message"]
    large = {"event": "write", "payload": {"text": "x" * 2**20}}
    assert (await client.post(url, json=large)).status_code == 413
    assert (await client.post(url, data={"event": "write"})).status_code == 415
    assert await app.machine_status(run_id) == before


@pytest.mark.parametrize("path", ["api/machines", "machines", "workflows"])
async def test_a_bad_query_is_a_422(client, path):
    for query in ("limit=many", "limit=0", "limit=99999999", "status=sleepy", "cursor=%00"):
        assert (await client.get(f"{path}?{query}")).status_code == 422, query


async def test_a_signal_that_its_visit_will_pass_over_gets_a_warning(app, client):
    builder = app.workflow("w").wait_for_signal("paid", correlation_key="order").delay(60)
    run = app.get_run(await builder.dispatch({"order": 7}))

    async def warning(order):
        body = {"signal": "paid", "data": {"order": order}, "if_visit": (await run.status()).visit}
        return (await post(client, f"workflows/{run.id}/signals", 200, **body)).get("warning")

    assert 'needs data that has {"order":7}' in await warning(8)
    assert await warning(7) is None
    assert "an earlier signal has answered" in await warning(7)
    async with app.worker():
        await run.wait("delay_0", timeout=20)
    assert "waits for no signal at step 'delay_0'" in await warning(7)
