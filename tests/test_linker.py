import re
from graphlib import CycleError

import pytest

from queuety_async import OutcomeUnknown
from queuety_async.store import linker, run_fields
from queuety_async.store.operations.views import RunView
from queuety_async.store.task_names import Lane, RunTask, run_task


def test_a_module_runs_alone(lua):
    page = 'return #use("paging")(9, function(_, n) return { string.rep("x", 6e5) } end)'
    assert lua(page) == 2


def test_clear_drops_the_fields_of_its_moment_only(lua):
    left = lua("""
        local run = { more = { began = 1, failures = 2, paused = 3 } }
        use("clear")(run, "action_ends")
        return cjson.encode(run.more)
    """)
    assert left == b'{"paused":3}'


def test_each_listed_field_is_in_use():
    source = "".join(linker.read_modules(linker.FOLDER).values())
    assert run_fields.FIELDS.keys() == set(re.findall(r"\bmore\.(\w+)", source))


def test_lua_sets_each_field_of_the_view():
    """One that has a default would otherwise keep it for ever."""
    (built,) = re.findall(r"wire\.RunView\{[^}]*", linker.read_modules(linker.FOLDER)["runs"])
    assert set(RunView.__struct_fields__) == set(re.findall(r"(\w+) = ", built))


def test_an_operation_with_no_file_is_named(lua):
    assert b"misspelt.lua is not there" in lua('return select(2, pcall(use, "misspelt"))')


def test_positions_come_from_the_struct(lua):
    assert lua("return wire.Began{ ago_ms = 2,\n attempt = 1 }") == [b"began", 1, 2]


@pytest.mark.parametrize(
    ("modules", "error", "message"),
    [
        ({"a": "return wire.Began{ attempt = 1 }"}, ValueError, "a.lua.*needs.*ago_ms"),
        ({"a": "return wire.Begun{ attempt = 1 }"}, ValueError, "a.lua.*Begun"),
        (
            {"a": "return wire.Detail{ attempts = 1, duration_us = 1, result = 1 }"},
            ValueError,
            "Detail.duration_us may be nil",
        ),
        ({"a": "return keys.nothing"}, ValueError, "a.lua.*keys.nothing"),
        ({"a": "return run.more.nothing"}, ValueError, "a.lua.*more.nothing"),
        ({"a": 'return use("b")'}, ValueError, "no Lua file named b.lua"),
        ({"a": 'use("b")', "b": 'use("a")'}, CycleError, "cycle"),
    ],
)
def test_a_mistake_fails_the_link(modules, error, message):
    with pytest.raises(error, match=message):
        linker.link(modules, "")


def test_two_files_with_one_name_fail_the_link(tmp_path):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "same.lua").touch()
    with pytest.raises(ValueError, match=r"two Lua files are named same\.lua"):
        linker.read_modules(tmp_path)


async def test_an_error_names_its_file_and_line(app, server, namespace):
    machine_id = await app.machine("m").state("a").dispatch()
    (key,) = server.client.keys(f"{namespace}:*:r:{machine_id}")
    server.client.hset(key, "head", b"\x01")
    with pytest.raises(OutcomeUnknown) as raised:
        await app.machine_status(machine_id)
    name, line = re.search(r"(\w+)\.lua:(\d+)", str(raised.value)).groups()
    source = linker.read_modules(linker.FOLDER)[name].splitlines()
    assert "run.updated - run.entered_ago" in source[int(line) - 1]


def test_nothing_outside_the_store_reaches_past_its_operations():
    package = linker.FOLDER.parents[1]
    outside = [p for p in package.rglob("*.py") if p.relative_to(package).parts[0] != "store"]
    inner = re.compile(
        r"\.(transport|batcher)\.(?!hints|is_closing)|shard\.(call|read|write|field)"
    )
    assert [path.name for path in outside if inner.search(path.read_text())] == []


def test_the_names_of_lanes_and_tasks():
    lane = Lane("2mail").needing(["job:a", "job:b"]).at(4)
    assert (lane, lane.priority, lane.queue) == ("4mail\tjob:a\tjob:b", 4, "mail")
    assert run_task("00-a") is run_task("00-a/nonsense") is None
    assert run_task("00-a/v") == RunTask("00-a", None, False)
    assert run_task("00-a/w7.0.1.2").retried(2, 3) == "00-a/w7.0.2.3"
