import json

from tests.cli.conftest import SHOP


def start_review(cli):
    run = cli("workflows", "start", "review", '{"topic": "tides"}', *cli.with_app).stdout.strip()
    cli.work()
    return run


def test_a_workflow_is_approved_inspected_rewound_and_purged(cli):
    run = start_review(cli)
    waiting = cli.json("workflows", "wait", run, "--status", "waiting_for_signal")
    assert waiting["waiting_for"] == ["approval"]
    assert run in cli("workflows", "list", "--status", "waiting_for_signal").stdout
    cli("workflows", "approve", run, '{"by": "ada"}')
    cli.work()
    assert cli.json("workflows", "wait", run)["state"]["published"] == "About tides"
    drafted = {"topic": "tides", "text": "About tides"}
    assert cli.json("workflows", "state-at", run, 0) == drafted
    assert cli.json("workflows", "state-at", run, "draft") == drafted
    assert "publish" in cli("workflows", "timeline", run).stdout
    assert "workflow_completed" in cli("workflows", "watch", run).stdout
    assert cli.json("workflows", "trace", run)["workflow"]["id"] == run
    assert cli.json("workflows", "counts") == [
        {"name": "review", "status": "completed", "count": 1}
    ]

    cli("workflows", "rewind", run, "draft")
    assert cli.json("workflows", "show", run)["state"] == drafted
    cli("workflows", "cancel", run)
    cli.work()
    cli("workflows", "wait", run, code=1)
    cli("workflows", "wait", run, "--status", "cancelled")
    assert cli("workflows", "purge", "--older-than", 0, "--yes").stdout == "purged 1\n"


def test_a_fork_takes_its_own_signal_once(cli):
    run = start_review(cli)
    copy = cli.json("workflows", "fork", run)["id"]
    signal = ("workflows", "signal", copy, "approval", "--event-id", "e")
    cli(*signal)
    assert cli(*signal).stdout == "duplicate\n"
    cli.work()
    statuses = {row["id"]: row["status"] for row in cli.json("workflows", "list")["items"]}
    assert statuses == {run: "waiting_for_signal", copy: "completed"}


def test_a_machine_is_not_taken_for_a_workflow(cli):
    order = cli.start()
    cli("workflows", "start", "order", *cli.with_app, code=3)
    cli("workflows", "signal", order, "pay", code=3)
    for command in ("show", "cancel"):
        cli("workflows", command, order, code=3)
    assert cli.json("machines", "show", order)["status"] == "waiting_event"


def test_a_diagram_shows_the_steps_as_they_were_written(cli):
    graph = cli.json("diagram", start_review(cli))
    assert {"draft", "publish"} <= set(graph["states"])
    assert graph == cli.json("diagram", "review", *cli.with_app)


def test_waiting_commands_report_what_a_worker_did(cli, start):
    start("worker", SHOP)
    wait = ("--wait", "--timeout", 60)
    assert cli("jobs", "enqueue", "add", '{"a": 1, "b": 2}', *wait, *cli.with_app).stdout == "3\n"
    order = cli.start()
    assert cli.json("machines", "send", order, "pay", *wait)["current_state"] == "shipped"
    refused = cli("machines", "send", order, "deliver", *wait, "--json", code=1)
    assert json.loads(refused.stderr)["reason"] == "guard_refused"
    late = cli(
        "workflows", "start", "review", '{"topic": "x"}', "--timeout", 0.1, *cli.with_app, code=5
    )
    assert cli("workflows", "list", "--ids").stdout.strip() in late.stderr
