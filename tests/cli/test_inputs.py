import json
import subprocess

import click
import pytest

from queuety_async.cli import output
from queuety_async.cli.inputs import DURATION, SIZE
from tests.support.servers import free_port

STATE = {"name": "Zoë 東京 🎉", "big": 2**70, "empty": [], "none": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_payload_is_the_same_from_an_argument_a_file_or_stdin(cli, tmp_path, encoding):
    text = json.dumps(STATE, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    (tmp_path / "my state.json").write_bytes(data := text.encode(encoding))
    piped = cli("machines", "start", "order", "-", *cli.with_app, input=data).stdout.strip()
    for order in (cli.start(text), cli.start(f"@{tmp_path}/my state.json"), piped):
        assert cli.json("machines", "show", order)["state"] == STATE


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"{'a': 1}", "line 1 column 2"),
        (b'{"a": 1,\n"b": }', "line 2"),
        (b"[1]", "JSON object"),
        (b"{} {}", "2 JSON values"),
        (b'{"a": 1, "a": 2}', "'a' repeats"),
        (b'{"a": NaN}', "nan"),
        (b'{"a": "\\ud800"}', "surrogates"),
        (b'{\n"a": "caf\xe9"}', "line 2 is not valid Unicode"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_bad_payload_exits_with_2_and_names_the_cause(cli, data, cause):
    refused = cli("machines", "start", "order", "-", *cli.with_app, input=data, code=2)
    assert cause.lower() in refused.stderr.lower()
    assert cli.json("machines", "list")["items"] == []


def test_a_file_that_is_missing_or_lacks_its_mark_is_explained(cli, tmp_path):
    path = tmp_path / "state.json"
    assert "No such file" in cli("machines", "start", "order", f"@{path}", code=2).stderr
    path.write_text("{}")
    assert f"write @{path}" in cli("machines", "start", "order", path, code=2).stderr


def test_durations_and_sizes_take_units():
    assert [DURATION(text) for text in ("90", "1.5m", "2 h", "7d")] == [90, 90, 7200, 604_800]
    assert [SIZE(text) for text in ("512M", "2GiB", "1kb")] == [2**29, 2**31, 1024]
    for text in ("-1", "nan", "1,5", "3 weeks", "1M", ""):
        with pytest.raises(click.BadParameter):
            DURATION(text)


def test_columns_line_up_around_wide_characters():
    assert output.aligned([["東京", "a"], ["Oslo", "b"]]) == "東京  a\nOslo  b"


def test_an_unreachable_redis_exits_with_4_and_hides_the_password(cli):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    printed = cli("queues", "list", "--url", url, code=4).output
    assert "cannot reach Redis" in printed
    assert "hunter2" not in printed
    assert "hunter2" not in cli("queues", "list", "--app", url, code=2).output


def test_with_no_redis_named_no_empty_server_is_started(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--url" in cli("machines", "list", env={"QUEUETY_REDIS_URL": None}, code=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_options_beat_the_environment_on_either_side_of_the_command(cli):
    cli.start()
    assert len(cli.json("machines", "list")["items"]) == 1
    assert cli.json("--namespace", f"{cli.namespace}-b", "machines", "list")["items"] == []
    assert cli.json("machines", "--namespace", f"{cli.namespace}-b", "list")["items"] == []
    assert cli.json("machines", "list", "--namespace", f"{cli.namespace}-b")["items"] == []


def test_an_ascii_terminal_gets_escapes_and_json_stays_utf8(cli, spawn):
    words = ("-m", "queuety_async", "machines", "show", cli.start(json.dumps(STATE)))
    options = {"stdout": subprocess.PIPE, "env": {"PYTHONIOENCODING": "ascii"}}
    words += ("--namespace", cli.namespace)
    assert b"Zo\\xeb" in spawn(*words, **options).stdout.read()
    assert json.loads(spawn(*words, "--json", **options).stdout.read())["state"] == STATE


def test_the_command_starts_without_the_extras(spawn):
    code = "import sys, queuety_async.cli.main; print(*sys.modules)"
    loaded = spawn("-c", code, stdout=subprocess.PIPE, text=True).stdout.read().split()
    assert "click" in loaded
    assert not {"uvicorn", "starlette", "prometheus_client", "watchfiles", "wcwidth"} & set(loaded)
