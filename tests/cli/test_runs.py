"""`queuety runs` gives what `Run` gives."""

import msgspec
import pytest

from tests.cli import shop


@pytest.fixture(params=[("machines", "order", "pay"), ("workflows", "review", "approval")])
def started(request, cli):
    group, name, event = request.param
    run_id = cli(group, "start", name, '{"topic": "tides", "n": 1}', *cli.with_app).stdout.strip()
    cli.work()
    return group, run_id, event


def test_a_run_is_shown_and_listed_as_in_python(cli, started):
    group, run_id, event = started
    status = cli.inside(lambda: shop.app.get_run(run_id).status())
    assert cli.json("runs", "show", run_id) == msgspec.json.decode(msgspec.json.encode(status))
    lines = cli("runs", "show", run_id).stdout.splitlines()
    sort = "event" if event == "pay" else "signal"
    assert ["waiting_for", "the", sort, repr(event)] in map(str.split, lines)
    assert cli.json("runs", "show", run_id, "--key", "n")["state"] == {"n": 1}
    assert cli.json("runs", "show", run_id, "--no-state")["state"] == {}
    assert cli.json("runs", "wait", run_id, "--state", status.current_state)["id"] == run_id
    assert cli("runs", "list", "--kind", group[:-1], "--ids").stdout.split() == [run_id]
    assert cli.json(group, "children", run_id) == {"items": [], "cursor": None}
    assert cli.json("runs", "state-at", run_id, 1) == {"topic": "tides", "n": 1}
    assert "has no event 99" in cli("runs", "state-at", run_id, 99, code=3).stderr


def test_control_commands_take_a_visit(cli, started):
    group, run_id, event = started
    before = cli.json("runs", "show", run_id)
    for words in (("runs", "cancel"), (group, "delete"), (group, "fork")):
        assert "is at visit" in cli(*words, run_id, "--if-visit", 9, code=1).stderr
    cli("machines" if group == "workflows" else "workflows", "cancel", run_id, code=3)
    assert cli.json("runs", "show", run_id) == before
    cli("runs", "pause", run_id, "--if-visit", before["visit"])
    assert cli("runs", "send", run_id, event).stdout.strip() == "queued"
    assert cli.json("runs", "show", run_id)["status"] == "paused"


def test_delete_can_cascade(cli, started):
    group, run_id, _ = started
    assert (
        "is at visit" in cli(group, "delete", run_id, "--cascade", "--if-visit", 9, code=1).stderr
    )
    cli("runs", "delete", run_id, "--cascade")
    cli("runs", "show", run_id, code=3)
