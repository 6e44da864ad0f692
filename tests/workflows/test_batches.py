import asyncio
from dataclasses import dataclass

import pytest

from queuety_async import DefinitionError, Queuety, WrongStatus


@dataclass
class Address:
    city: str


async def test_items_are_a_jobs_arguments_and_its_options_hold(h):
    seen = []

    @h.app.job(queue="mail", concurrency_group="to:{to}", concurrency_limit=1, retry_on=OSError)
    def send(ctx, to: str, address: Address | None = None) -> Address | None:
        ctx.blocking(ctx.progress(0.5))
        seen.append((to, ctx.queue))
        if to == "nobody":
            raise KeyError(to)
        return address and Address(address.city.upper())

    items = ["ada", {"to": "bo", "address": {"city": "Oslo"}}, {"too": "x"}, "nobody"]
    batch = h.app.workflow("batch").for_each(
        "items", send.with_options(queue="bulk"), "out", "settled"
    )
    done = await h.app.get_run(await batch.dispatch({"items": items})).wait(timeout=10)
    out = done.state["out"]
    assert [each["output"] for each in out["results"]] == [None, {"city": "OSLO"}]
    assert "does not fit job 'send'" in out["failures"][0]["error_message"]
    assert sorted(seen) == [("ada", "bulk"), ("bo", "bulk"), ("nobody", "bulk")]


async def test_a_worker_needs_only_the_job_even_under_a_new_name(app, server, namespace):
    other = Queuety(server.url, namespace=namespace)

    @app.job
    async def locate(address: Address) -> str: ...

    @other.job(aliases=["locate"])
    async def city_of(address: Address) -> str:
        return address.city

    batch = app.workflow("batch").for_each("items", locate, "out")
    run = app.get_run(await batch.dispatch({"items": [{"city": "Oslo"}]}))
    async with other.worker():
        assert (await run.wait(timeout=10)).state["out"]["winner"]["output"] == "Oslo"
    with pytest.raises(DefinitionError, match="another app"):
        app.workflow("batch").for_each("items", city_of)
    with pytest.raises(DefinitionError, match="cannot have ordered_by"):
        app.workflow("batch").for_each("items", locate.with_options(ordered_by="all"))


async def test_only_the_failures_of_a_settled_batch_are_retried(h):
    ran, broken, reports = [], {1, 3}, []

    @h.app.job(max_attempts=1)
    async def work(number: int) -> int:
        ran.append(number)
        if number in broken:
            raise ConnectionError
        return number

    async def audit(item):
        return "another fan-out's output"

    async def report(state):
        reports.append([each["output"] for each in state["out"]["results"]])

    flow = h.app.workflow("batch").for_each("items", work, "out", "settled")
    run = h.app.get_run(
        await flow.for_each("items", audit).then(report).dispatch({"items": [0, 1, 2, 3]})
    )
    for mended, expected in ((None, [0, 1, 2, 3]), (1, [1, 3]), (3, [3])):
        if mended:
            ran.clear()
            broken.remove(mended)
            outcomes = await asyncio.gather(run.retry(), run.retry(), return_exceptions=True)
            assert {type(each) for each in outcomes} == {type(None), WrongStatus}
        done = await run.wait(timeout=10)
        assert (done.status, sorted(ran)) == ("completed", expected)
    assert reports == [[0, 2], [0, 1, 2], [0, 1, 2, 3]]
    job_ids = {event.job_id for event in await run.timeline(1000)}
    assert {each["job_id"] for each in done.state["out"]["results"]} <= job_ids
    with pytest.raises(WrongStatus):
        await run.retry()
