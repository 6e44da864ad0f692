import asyncio
import json
import subprocess
import sys

import pytest
import structlog
from click.testing import CliRunner

from queuety_async.cli.commands import point_at_options
from queuety_async.cli.main import main
from tests.cli import shop
from tests.support.servers import wait_until

SHOP = "tests.cli.shop:app"


class Cli:
    """Runs commands in this process, with only a URL and a namespace in their environment."""

    def __init__(self, url, namespace):
        self.url, self.namespace = url, namespace

    def __call__(self, *words, code=0, input=None, env=None):
        variables = {"QUEUETY_REDIS_URL": self.url, "QUEUETY_NAMESPACE": self.namespace}
        logging = structlog.get_config()
        try:
            result = CliRunner().invoke(
                main, list(map(str, words)), input, variables | (env or {}), catch_exceptions=False
            )
        finally:
            structlog.configure(**logging)
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    @property
    def with_app(self):
        return ("--app", SHOP, "--url", self.url, "--namespace", self.namespace)

    def start(self, state="{}"):
        return self("machines", "start", "order", state, *self.with_app).stdout.strip()

    def enqueue(self, job, *options, **arguments):
        words = ("jobs", "enqueue", job, json.dumps(arguments), *options, *self.with_app)
        return self(*words).stdout.strip()

    def inside(self, call, app=shop.app):
        async def run():
            async with point_at_options(app, self.url, self.namespace):
                return await call()

        return asyncio.run(run())

    def work(self, app=shop.app):
        async def burst():
            async with app.worker() as worker:
                await worker.until_idle()

        self.inside(burst, app)


@pytest.fixture
def cli(server, namespace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(shop.app, "_settings", shop.app._settings)
    return Cli(server.url, namespace)


class Started:
    """A command in a process of its own, whose stderr goes to a file."""

    def __init__(self, spawn, log, words, options):
        self._log = log
        with log.open("w") as stderr:
            self.process = spawn(
                "-m", "queuety_async", *words, stderr=stderr, stdout=subprocess.PIPE, **options
            )

    @property
    def text(self):
        return self._log.read_text()

    def lines(self, event):
        lines = [json.loads(line) for line in self.text.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == event]

    def logged(self, event, times=1):
        wait_until(lambda: len(self.lines(event)) >= times, timeout=60)
        return self.lines(event)[-1]

    def ended(self):
        return self.process.wait(60)


@pytest.fixture
def start(spawn, tmp_path_factory):
    def run(*words, **options):
        return Started(spawn, tmp_path_factory.mktemp("log") / "stderr", words, options)

    return run
