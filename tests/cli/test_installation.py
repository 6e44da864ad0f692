"""The package works as users get it: built, and installed far from the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
EVERY_EXTRA = (".", "--requirements", "pyproject.toml", "--all-extras")
IMPORTER = """
import uvloop, watchfiles
import queuety_async.cli.dashboard_server, queuety_async.web.site
import queuety_async.telemetry.metrics, queuety_async.telemetry.tracing
from importlib.metadata import requires, version

assert f"click>={version('click').removesuffix('.0')}" in requires("queuety-async")
"""
SENDER = """
import asyncio
from agent_session import app, converse

async def main():
    async with app:
        await converse()

asyncio.run(main())
"""
SCHEDULER = """
import zoneinfo
from queuety_async import Queuety

assert zoneinfo.TZPATH == ()
app = Queuety()

@app.job
async def report(): ...

@app.job
async def backup(): ...

app.schedule(report, cron="30 6 * * *", tz="America/New_York")
app.schedule(backup, cron="0 0 * * *")
"""


def environment():
    """Nothing points at the checkout or at a Redis, so the embedded server is used."""
    return {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "QUEUETY", "GIT_"))
    }


def run(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def install(folder, *words, cwd=None):
    """Into a new environment in the folder. Gives its Python."""
    python = folder / "venv/bin/python"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*UV, "pip", "install", "--python", python, *words, cwd=cwd or folder)
    return python


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in ("queuety_async", "workers"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    settings = ("user.name=test", "user.email=test@localhost", "commit.gpgsign=false")
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for words in (["init"], ["add", "."], ["commit", "--message", "Add the package"]):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(repository, wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (repository / "queuety_async").rglob("*") if path.is_file())
    assert packed == {path.relative_to(repository).as_posix() for path in files}
    assert {".lua", ".html", ".css", ".js", ".typed"} <= {Path(name).suffix for name in packed}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_example_completes_in_one_process_and_with_a_separate_worker(source, request, tmp_path):
    if source == "wheel":
        package = request.getfixturevalue("wheel")
    else:
        package = "git+" + request.getfixturevalue("repository").as_uri()
    python, queuety = install(tmp_path, package), tmp_path / "venv/bin/queuety"
    shutil.copy(ROOT / "examples/agent_session.py", tmp_path)
    where = run(python, "-c", "import queuety_async; print(queuety_async.__file__)", cwd=tmp_path)
    assert where.startswith(str(tmp_path))
    assert "Research: Find competitors" in run(python, "agent_session.py", cwd=tmp_path)

    command = [python, "-m", "queuety_async.worker", "agent_session:app"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(), stderr=subprocess.PIPE, text=True
    ) as worker:
        try:
            assert any("worker_started" in line for line in worker.stderr)
            assert "Research: Find competitors" in run(python, "-c", SENDER, cwd=tmp_path)
            listed = run(queuety, "machines", "list", "--status", "completed", cwd=tmp_path)
        finally:
            worker.terminate()
            worker.communicate(timeout=60)
    assert worker.returncode == 0
    assert listed.count("agent_session") == 2


def test_the_oldest_dependencies_run_the_command_and_the_example(repository, tmp_path):
    """`make matrix ARGS=floors` runs the whole suite on them."""
    # On a newer Python, that is the oldest which has a wheel for it.
    oldest = ("--resolution", "lowest-direct", "--only-binary=:all:", "--no-binary=queuety-async")
    python = install(tmp_path, *oldest, *EVERY_EXTRA, cwd=repository)
    run(python, "-c", IMPORTER, cwd=tmp_path)
    assert "machines" in run(python.with_name("queuety"), "--help", cwd=tmp_path)
    shutil.copy(ROOT / "examples/agent_session.py", tmp_path)
    assert "Research: Find competitors" in run(python, "agent_session.py", cwd=tmp_path)


def test_the_advice_for_a_missing_extra_installs_it(repository, tmp_path):
    python, queuety = install(tmp_path, repository), tmp_path / "venv/bin/queuety"
    advice = run(queuety, "dashboard", cwd=tmp_path, code=2).partition("checkout, run: ")[2]
    run(*UV, *shlex.split(advice), "--python", python, cwd=repository)
    run(python, "-c", "import queuety_async.web.site", cwd=tmp_path)


def test_nothing_tells_users_to_install_the_package_by_name():
    texts = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    texts += [*ROOT.glob("queuety_async/**/*.py"), *ROOT.glob("examples/**/*.py")]
    by_name = re.compile(r"""(pip install|uv add) ['"]?queuety(?!\S* @ git)""")
    assert [path.name for path in texts if by_name.search(path.read_text())] == []


@pytest.mark.parametrize("libc", ["unknown-linux-musl", "manylinux_2_28"])
@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_every_extra_installs_from_wheels_alone(processor, libc):
    wheels = ("--only-binary", ":all:", "--python-platform", f"{processor}-{libc}")
    command = ("pip", "compile", "pyproject.toml", "--all-extras", "--python", sys.executable)
    run(*UV, *command, *wheels, cwd=ROOT)


def test_time_zones_need_no_system_database(wheel, tmp_path):
    run("env", "PYTHONTZPATH=", install(tmp_path, wheel), "-c", SCHEDULER, cwd=tmp_path)
