"""Who gets in: `authorize`, the check on cross-site writes, prefixes, and a Redis that is away."""

import re

import aiohttp.web
import pytest
import starlette.responses

from queuety_async import ConfigurationError, Queuety
from queuety_async.web import create_app, lifespan
from queuety_async.web.site import ROUTES
from tests.support.servers import RedisServer
from tests.web.hosts import served


def has_key(request):
    return request.headers.get("x-key") == "open"


async def has_key_async(request):
    return has_key(request)


@pytest.mark.parametrize("authorize", [has_key, has_key_async, lambda r: has_key_async(r)])
async def test_authorize_covers_every_route(host, app, review, authorize):
    run_id = await review.dispatch()
    async with served(host, app, authorize=authorize) as client:
        for route in ROUTES:
            response = await client.request(route.method, re.sub(r"{.*?}", run_id, route.path))
            assert response.status_code == 403, route.path
        allowed = await client.get(f"api/machines/{run_id}", headers={"x-key": "open"})
    assert allowed.json()["status"] == "waiting_event"


async def test_authorize_may_answer_with_a_response_of_its_own(host, app):
    challenge = {
        "asgi": lambda request: starlette.responses.Response(status_code=401),
        "aiohttp": lambda request: aiohttp.web.Response(status=401),
    }
    async with served(host, app, authorize=challenge[host]) as client:
        assert (await client.get("api/queues")).status_code == 401


@pytest.mark.parametrize(
    ("authorize", "status"), [(lambda r: None, 403), (lambda r: "no", 500), (lambda r: 1 / 0, 500)]
)
async def test_only_true_lets_a_request_in(host, app, authorize, status):
    async with served(host, app, authorize=authorize) as client:
        assert (await client.post("api/queues/mail/pause")).status_code == status
    assert not (await app.queue_stats("mail")).paused


async def test_authorize_may_read_the_body(host, app, review):
    async def only_writing(request):
        return (await request.json())["event"] == "write"

    url = f"api/machines/{await review.dispatch()}/events"
    async with served(host, app, authorize=only_writing, max_body=100) as client:
        assert (await client.post(url, json={"event": "approve"})).status_code == 403
        padded = {"event": "write", "event_id": "x" * 100}
        assert (await client.post(url, json=padded)).status_code == 413
        assert (await client.post(url, json={"event": "write"})).status_code == 200


def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="authorize"):
        create_app(Queuety())
    with pytest.raises(ConfigurationError, match="authorize must be a function"):
        create_app(Queuety(), authorize=None)
    with pytest.raises(ConfigurationError, match="worker must be"):
        lifespan(Queuety(), worker=4)


async def test_a_write_from_another_origin_is_refused(app, client):
    url, own = "api/queues/mail/pause", f"http://{client.base_url.netloc.decode()}"
    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://127.0.0.1:1"},
        {"origin": "https://other.example"},
        {"origin": "null"},
    ):
        assert (await client.post(url, headers=headers)).json()["error"] == "cross_site"
    assert not (await app.queue_stats("mail")).paused
    for headers in ({"origin": own}, {"sec-fetch-site": "same-origin"}, {}):
        assert (await client.post(url, headers=headers)).status_code == 204


@pytest.mark.parametrize("prefix", ["", "/a/b/c"])
async def test_every_link_of_a_page_holds_under_any_prefix(host, app, review, prefix):
    run_id = await review.dispatch()
    async with served(host, app, prefix) as client:
        for start in (str(client.base_url).rstrip("/"), f"find?q={run_id}"):
            page = await client.get(start, follow_redirects=True)
            assert "default-src 'none'" in page.headers["content-security-policy"]
            links = set(re.findall(r'(?:href|src)="([^"]+)"', page.text))
            assert len(links) > 8
            for link in links:
                assert (await client.get(page.url.join(link))).status_code == 200, link


async def test_a_redis_that_is_away_is_a_5xx_that_does_not_name_it(host):
    with RedisServer() as redis:
        async with served(host, Queuety(redis.url, call_timeout=1)) as client:
            redis.kill()
            for path in ("api/queues", ""):
                response = await client.get(path)
                assert response.status_code in (503, 504)
                assert "Redis" in response.text
                assert str(redis.port) not in response.text
