"""`queuety doctor`."""

import click

from queuety_async.app import Queuety, reconfigure, settings_of
from queuety_async.cli import output
from queuety_async.cli.commands import app_target, chosen_app, plain_command, run_in
from queuety_async.cli.exits import FAILED
from queuety_async.doctor import Finding, check_code, check_servers, check_work

_NO_APP = Finding("skip", "code", "add --app to check that live work has its handlers")


async def _examine(app: Queuety, accepts_eviction: bool) -> list[Finding]:
    findings = await check_servers(app, accepts_eviction)
    findings += await check_work(app, await app.list_queues(), await app.list_workers())
    return findings + (await check_code(app) if app_target() else [_NO_APP])


@click.command()
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@plain_command
def doctor(strict: bool) -> None:
    """Check the server, the workers and your handlers.

    Exits with 1 if a check fails.
    """
    app = chosen_app()
    accepts_eviction = bool(app_target()) and settings_of(app).allow_eviction
    # Otherwise the app would refuse such a server before the other checks had run.
    reconfigure(app, allow_eviction=True)
    findings = run_in(app, lambda entered: _examine(entered, accepts_eviction))
    passed = not any(f.result == "fail" or (strict and f.result == "warn") for f in findings)
    rows = [[each.result, each.check, output.inert(each.message)] for each in findings]
    output.show({"ok": passed, "findings": findings}, lambda: output.aligned(rows))
    if not passed:
        raise click.exceptions.Exit(FAILED)
