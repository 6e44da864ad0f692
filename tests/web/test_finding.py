"""The lists under `/api`, and the debugger's, take the filters of `list_runs`."""

import pytest

from tests.web.test_api import get


@pytest.mark.parametrize("path", ["runs", "machines", "workflows"])
async def test_a_list_takes_each_filter(client, review, report, path):
    builder, state = (report, "gather") if path == "workflows" else (review, "idle")
    builder = builder.index_by("n")
    one, two = [await builder.dispatch({"n": n}, idempotency_key=f"k{n}") for n in (1, 2)]

    async def listed(query):
        return [row["id"] for row in (await get(client, path, **query))["items"]]

    assert await listed({"where.n": 1, "state": state}) == await listed({"key": "k1"}) == [one]
    assert await listed({"key_prefix": "k", "created_after": "2020-01-01T00:00:00Z"}) == [two, one]
    for query in ({"where.n": ""}, {"parent": one}, {"entered_before": "2020-01-01T00:00:00Z"}):
        assert await listed(query) == []
    assert (await get(client, path, limit=1))["items"][0]["indexed"] == {"n": 2}
    for query, cause in (
        ({"where.m": 1}, "where has 'm'"),
        ({"where[n]": 1}, "write where.KEY=VALUE"),
        ({"where.n": "x" * 300}, "at most 256 bytes"),
        ({"key": ""}, "key must be a non-empty string"),
        ({"key_prefix": ""}, "key_prefix must be a non-empty string"),
        ({"parent": ""}, "parent must be the id of a run"),
        ({"state": state + "s"}, "Did you mean"),
        ({"created_before": "2020-01-01T00:00:00"}, "no time zone"),
    ):
        reply = await client.get(f"api/{path}", params=query)
        assert (reply.status_code, cause in reply.text) == (422, True)


async def test_the_debugger_keeps_a_filter_in_its_links_and_shows_a_mistake(client, review):
    one, _, other = [await review.index_by("n").dispatch({"n": n}) for n in (1, 1, 2)]
    page = (await client.get("machines", params={"where.n": 1})).text
    assert (one in page, other in page, "where.n=1" in page) == (True, False, True)
    page = await client.get("machines", params={"name": "review", "state": "idel"})
    assert "Did you mean" in page.text


async def test_the_address_of_a_run_leads_to_the_page_of_its_kind(client, review, report):
    for builder, kind, query in ((review, "machines", ""), (report, "workflows", "?at=1")):
        run_id = await builder.dispatch()
        reply = await client.get(f"runs/{run_id}{query}", follow_redirects=True)
        assert (reply.status_code, reply.url) == (200, f"{client.base_url}{kind}/{run_id}{query}")
    assert (await client.get("runs/00-" + "0" * 24)).status_code == 404


async def test_a_default_key_gives_way_to_any_other(app, client, review):
    app.register(app.machine("lone").state("idle").on("tick", None).idempotency_key("only"))
    for body in ({"name": "review"}, {"name": "review", "idempotency_key": "k"}, {"name": "lone"}):
        await client.post("api/machines", json=body | {"default_key": "spare"})
    assert {row.idempotency_key for row in await app.list_runs()} == {"spare", "k", "only"}
