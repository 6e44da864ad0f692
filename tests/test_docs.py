"""Every Python block in the README and the manual runs, and the manual leaves nothing out."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import queuety_async
from tests.support.servers import RedisServer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks_of(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


BLOCKS = {
    f"{page.name}-{number}": blocks_of(page)[:number]
    for page in PAGES
    for number in range(1, len(blocks_of(page)) + 1)
}


@pytest.mark.parametrize("block", BLOCKS)
def test_the_code_runs(block, tmp_path):
    # A block whose first line names a file can be imported by those below it.
    for code in BLOCKS[block]:
        is_test = re.search(r"(?m)^(async )?def test_", code)
        named = re.match(r"# (\w+\.py)\n", code)
        script = tmp_path / (named[1] if named else "test_block.py" if is_test else "block.py")
        script.write_text(code)
    with RedisServer() as empty:
        finished = subprocess.run(
            [sys.executable, *(["-m", "pytest", "-q"] if is_test else []), script.name],
            cwd=tmp_path,
            env=os.environ | {"QUEUETY_REDIS_URL": empty.url, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            timeout=90,
        )
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_call_has_a_docstring_for_the_reference():
    public = {name: getattr(queuety_async, name) for name in queuety_async.__all__}
    for name, holder in list(public.items()):
        if inspect.isclass(holder) and not issubclass(holder, Exception):
            calls = inspect.getmembers(holder, inspect.isfunction)
            public |= {f"{name}.{call}": code for call, code in calls if not call.startswith("_")}
    documented = (name for name, code in public.items() if not callable(code) or code.__doc__)
    assert set(public) - set(documented) == set()


def test_the_api_page_has_every_public_name():
    holders = (
        "Queuety",
        "MachineBuilder",
        "WorkflowBuilder",
        "Run",
        "Job",
        "JobHandle",
        "Context",
        "Worker",
    )
    names = set(queuety_async.__all__)
    for holder in holders:
        members = inspect.getmembers(getattr(queuety_async, holder))
        names |= {name for name, _ in members if not name.startswith("_")}
    mentioned = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    assert names - mentioned == set()
