import json

import pytest

from tests.charts.test_operating import order as chart
from tests.cli import shop

UNKNOWN = "00-" + "0" * 24
HOSTILE = "a\x1b]0;title\x07\x9b2J\r\nb\u202e[bold]c[/bold]"


def test_a_machine_is_driven_to_its_end_with_no_user_code(cli):
    order = cli.start('{"sku": 7}')
    assert cli("machines", "send", order, "pay", '{"card": "visa"}').stdout == "applied\n"
    cli.work()
    assert cli.json("machines", "send", order, "deliver", '{"signed": true}')["outcome"] == "queued"
    cli.work()
    done = cli.json("machines", "wait", order, "--timeout", "5s")
    assert done["status"] == "completed"
    assert done["state"] == {"sku": 7, "card": "visa", "packed": True, "signed": True}
    assert cli.json("machines", "show", order)["current_state"] == "done"
    assert cli.json("machines", "state-at", order, 1) == {"sku": 7}
    assert cli.json("machines", "artifacts", order, "label")["content"] == {"to": "Oslo"}
    assert "label" in cli("machines", "artifacts", order).stdout
    assert cli.json("machines", "trace", order)["machine"]["id"] == order
    watched = cli("machines", "watch", order, "--json").stdout.splitlines()
    assert [i["text"] for i in map(json.loads, watched) if "text" in i] == ["packing\x1b[2J"]
    assert "chunk  packing\\x1b[2J\n" in cli("machines", "watch", order).stdout


def test_a_timeline_says_how_to_read_on(cli):
    order = cli.start()
    cli("machines", "send", order, "pay")
    cli.work()
    whole = cli.json("machines", "timeline", order, "--all")
    assert "--after 2" in cli("machines", "timeline", order, "-n", 2).stderr
    assert cli.json("machines", "timeline", order, "--after", 2) == whole[2:]
    assert not cli("machines", "timeline", order).stderr


def test_a_refused_event_exits_with_1_and_gives_the_reason(cli):
    order = cli.start()
    assert "'pay'" in cli("machines", "send", order, "ship", code=1).stderr
    refused = cli("--json", "machines", "send", order, "ship", code=1)
    assert refused.stdout == ""
    assert json.loads(refused.stderr)["reason"] == "no_transition"


def test_a_repeated_key_or_event_id_has_one_effect(cli):
    words = ("machines", "start", "order", "--key", "k", *cli.with_app)
    order = cli.json(*words)["id"]
    assert cli.json(*words)["id"] == order
    sent = [cli("machines", "send", order, "pay", "--event-id", "e").stdout for _ in range(2)]
    assert sent == ["applied\n", "duplicate\n"]


@pytest.mark.parametrize(
    "command", ["show", "timeline", "trace", "watch", "wait", "cancel", "fork", "artifacts"]
)
@pytest.mark.parametrize("run_id", [UNKNOWN, "nonsense"])
def test_an_unknown_id_exits_with_3(cli, command, run_id):
    assert run_id in cli("machines", command, run_id, code=3).stderr


def test_a_wait_exits_with_5_on_timeout_and_1_on_failure(cli):
    order = cli.start('{"broken": "no stock"}')
    cli("machines", "wait", order, "--timeout", "50ms", code=5)
    cli("machines", "send", order, "pay")
    cli.work()
    assert "no stock" in cli("machines", "wait", order, code=1).stdout
    cli("machines", "retry", order)
    assert cli.json("machines", "show", order)["status"] == "running"


def test_pages_and_filters_cover_each_machine_once(cli):
    orders = [cli.start() for _ in range(3)]
    cli("machines", "pause", orders[0])
    first = cli.json("machines", "list", "-n", 2)
    rest = cli.json("machines", "list", "--cursor", first["cursor"])
    assert sorted(row["id"] for row in first["items"] + rest["items"]) == sorted(orders)
    assert first["cursor"] in cli("machines", "list", "-n", 2).stderr
    assert cli("machines", "list", "--status", "paused", "--ids").stdout.split() == orders[:1]
    counts = {row["status"]: row["count"] for row in cli.json("machines", "counts")}
    assert counts == {"paused": 1, "waiting_event": 2}


def test_bulk_control_goes_on_past_an_id_that_fails(cli):
    orders = [cli.start() for _ in range(2)]
    ids = cli("machines", "list", "--all", "--ids").stdout
    report = cli.json("machines", "cancel", UNKNOWN, "-", input=ids, code=3)
    assert sorted(report["done"]) == sorted(orders)
    assert list(report["failed"]) == [UNKNOWN]
    assert {cli.json("machines", "show", each)["status"] for each in orders} == {"cancelled"}


def test_a_purge_needs_consent_and_spares_the_living(cli):
    ended, live = cli.start(), cli.start()
    copy = cli("machines", "fork", live).stdout.strip()
    cli("machines", "cancel", ended)
    assert "--yes" in cli("machines", "purge", "--older-than", 0, code=2).stderr
    assert cli.json("machines", "purge", "--older-than", "1d", "--yes") == {"count": 0}
    assert cli.json("machines", "purge", "--older-than", 0, "--yes") == {"count": 1}
    assert set(cli("machines", "list", "--ids").stdout.split()) == {live, copy}


def test_migration_reports_what_cannot_move_and_takes_renames(cli):
    old = cli.inside(shop.old_order.dispatch)
    migrate = ("machines", "migrate", "order", *cli.with_app)
    assert list(cli.json(*migrate, code=1)["skipped"]) == [old]
    assert cli(*migrate, "--rename", "unpaid", "new", "--dry-run").stdout == "would migrate 1\n"
    assert cli.json("machines", "show", old)["current_state"] == "unpaid"
    assert cli.json(*migrate, "--rename", "unpaid", "new")["migrated"] == [old]
    assert cli.json("machines", "show", old)["definition_version"] == "v2"


def test_undelivered_events_are_listed_and_discarded(cli):
    order = cli.start()
    cli("machines", "send", order, "pay")
    cli("machines", "send", order, "deliver", '{"signed": false}')
    cli.work()
    [event] = cli.json("machines", "undelivered")["items"]
    assert (event["machine_id"], event["reason"]) == (order, "guard_refused")
    assert "undelivered" in cli("doctor").stdout
    cli("machines", "discard", event["id"])
    assert cli.json("machines", "undelivered")["items"] == []


def test_stored_text_cannot_steer_the_terminal(cli):
    order = cli.start(json.dumps({"broken": HOSTILE}))
    cli("machines", "send", order, "pay")
    cli.work()
    job = cli.enqueue("fail", message=HOSTILE)
    cli.work()
    for words in (
        ("machines", "show", order),
        ("machines", "timeline", order),
        ("machines", "trace", order),
        ("jobs", "show", job),
        ("jobs", "dead"),
    ):
        for printed in (cli(*words).stdout, cli(*words, "--json").stdout):
            assert printed.replace("\n", "").isprintable()
            assert "[bold]c[/bold]" in printed
    assert cli("jobs", "result", job, code=1).stderr.rstrip("\n").isprintable()
    assert len(cli("jobs", "dead").stdout.splitlines()) == 2
    assert cli.json("machines", "show", order)["state"]["broken"] == HOSTILE


def test_a_diagram_comes_from_a_run_a_name_or_a_module(cli):
    expected = shop.order.to_mermaid()
    assert cli("diagram", cli.start()).stdout == expected
    assert cli("diagram", "order", *cli.with_app).stdout == expected
    assert (
        cli("diagram", "tests.cli.shop:order", env={"QUEUETY_REDIS_URL": None}).stdout == expected
    )
    assert cli.json("diagram", "tests.cli.shop:old_order")["states"] == ["unpaid", "done"]
    assert "Did you mean 'order'" in cli("diagram", "ordre", *cli.with_app, code=3).stderr


def test_a_chart_is_listed_counted_and_told_by_its_leaves(cli):
    run_id = cli.inside(lambda: chart(shop.app).dispatch())
    cli("machines", "send", run_id, "pay")
    for group in ("machines", "runs"):
        assert "paid,waiting" in cli(group, "list").stdout.split()
    assert "pay -> paid" in cli("machines", "timeline", run_id).stdout
    counted = cli("machines", "counts", "--leaves").stdout.splitlines()[1:]
    assert [line.split()[2:] for line in counted] == [["paid", "1"], ["waiting", "1"]]


def test_a_diagram_takes_a_runs_key(cli):
    expected = shop.order.to_mermaid()
    for key in ("o-17", "tenant:acme"):
        cli("machines", "start", "order", "--key", key, *cli.with_app)
        for word in (key, f"order:{key}"):
            assert cli("diagram", word).stdout == expected
            assert cli("diagram", word, *cli.with_app).stdout == expected
    assert "no run has the id or key 'o-18'" in cli("diagram", "o-18", code=3).stderr
    assert "there is no module 'shpo'" in cli("diagram", "shpo:order", code=2).stderr
