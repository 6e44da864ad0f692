"""The filters on jobs and dead letters, in the API and on the pages."""

import html
import re

import pytest

from queuety_async import Permanent
from queuety_async.web import job_pages
from tests.jobs.support import counted


@pytest.fixture
def bury(app):
    @app.job
    async def charge():
        raise Permanent("declined")

    async def one_more():
        job, dead = await charge.enqueue(), (await app.queue_stats()).dead
        async with app.worker():
            await counted(app, "dead", dead + 1)
        return job.id

    return one_more


async def test_delayed_jobs_come_in_pages(app, client):
    later = app.job(name="later")(lambda: None)
    ids = [(await later.with_options(delay=delay).enqueue()).id for delay in (60, 120)]
    asked = {"status": "delayed", "handler": "later", "limit": 1}
    first = (await client.get("api/jobs", params=asked)).json()
    second = (await client.get("api/jobs", params=asked | {"cursor": first["cursor"]})).json()
    assert [job["id"] for job in first["items"] + second["items"]] == ids
    assert second["cursor"] is None
    page = (await client.get("jobs", params=asked)).text
    assert ids[0] in page and "Its set time" in page
    following = html.unescape(re.search(r'rel="next" href="([^"]*)"', page)[1])
    assert ids[1] in (await client.get(f"jobs{following}")).text


async def test_a_cause_leads_to_its_dead_letters(client, bury):
    job_id = await bury()
    (group,) = (await client.get("api/dead-letters/counts")).json()["items"]
    assert (group["handler"], group["error_class"], group["count"]) == ("charge", "Permanent", 1)
    page = (await client.get("dead-letters")).text
    link = html.unescape(re.search(r'href="(\?queue[^"]*)"', page)[1])
    assert job_id in (await client.get(f"dead-letters{link}")).text
    until = {"until": group["latest_at"]}
    assert job_id in (await client.get("dead-letters", params=until)).text
    assert (await client.post("api/dead-letters/retry", json=until)).json() == {"count": 1}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("jobs?handlr=charge", "handlr"),
        ("jobs?status=parkd", "'parked'"),
        ("dead-letters?error=Permanent", "`error`"),
        ("dead-letters?handler=chagre", "'charge'"),
        ("dead-letters/counts?until=2030-01-01T00:00:00", "time zone"),
    ],
)
async def test_a_wrong_filter_is_named(client, bury, path, cause):
    reply = await client.get(f"api/{path}")
    assert reply.status_code == 422
    assert cause in reply.json()["message"]


async def test_very_many_dead_letters_are_grouped_only_when_asked(client, bury, monkeypatch):
    monkeypatch.setattr(job_pages, "_MOST_GROUPED", 1)
    await bury(), await bury()
    page = (await client.get("dead-letters")).text
    assert ("Delete 2 dead letters" in page, 'id="causes"' in page) == (True, False)
    link = html.unescape(re.search(r'href="(\?grouped[^"]*)"', page)[1])
    assert ">Retry 2<" in (await client.get(f"dead-letters{link}")).text
