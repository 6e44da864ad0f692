import json
import signal
import socket

import httpx
import pytest


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_dashboard_admits_only_the_token_and_stops_with_a_stream_open(cli, start, stop):
    order = cli.start()
    dashboard = start("dashboard", "--port", 0, "--json", "--namespace", cli.namespace)
    printed = json.loads(dashboard.process.stdout.readline())
    base = printed["url"].partition("/?")[0]
    assert base.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=base, trust_env=False, timeout=60) as client:
        for path in ("/", f"/api/machines/{order}", "/?token=wrong", "/?token=é", "/?token="):
            assert client.get(path).status_code == 401
        bearer = {"Authorization": f"Bearer {printed['token']}"}
        assert client.get(f"/api/machines/{order}", headers=bearer).json()["name"] == "order"
        page = client.get(printed["url"], follow_redirects=True)
        assert (page.status_code, str(page.url)) == (200, f"{base}/")
        assert "httponly" in page.history[0].headers["set-cookie"].lower()
        with client.stream("GET", f"/api/machines/{order}/stream") as stream:
            assert stream.status_code == 200
            dashboard.process.send_signal(stop)
            assert dashboard.ended() == 0
    assert dashboard.text == ""


def test_a_weak_token_or_a_taken_port_is_refused(cli):
    weak = cli("dashboard", env={"QUEUETY_DASHBOARD_TOKEN": ""}, code=2)
    assert "at least 16" in weak.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("dashboard", "--port", taken.getsockname()[1], code=2).stderr
