"""The commands that `machines` and `workflows` have, and `runs` does not share.

They go through one kind's own calls, and print its own records.
"""

import functools
from typing import Any

import click

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.cli import bulk, output
from queuety_async.cli.commands import app_command, code_command, timeout_option, yes_option
from queuety_async.cli.inputs import DURATION, Json
from queuety_async.cli.run_commands import run_argument
from queuety_async.cli.run_output import show_outcome
from queuety_async.cli.targets import kind_of_group
from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs.run import Run
from queuety_async.model.enums import ENDED


@click.command()
@click.argument("name")
@click.argument("state", type=Json(), required=False)
@click.option("--key", help="An idempotency key: a repeat gives the first one's id.")
@click.option("--wait", is_flag=True, help="Wait for its end, and print its status.")
@timeout_option
@code_command
async def start(
    app: Queuety, name: str, state: Any, key: str | None, wait: bool, timeout: float | None
) -> None:
    """Start a registered builder, and print the id.

    STATE is a JSON object, @file, or - for stdin.
    """
    kind = kind_of_group()
    run_id = await lookups.builder(app, name, kind).dispatch(state, idempotency_key=key)
    if wait or timeout is not None:
        wait_for = app.machine_wait if kind == "machine" else app.workflow_wait
        with Partly(f"{run_id} has started", done=True):
            show_outcome(await wait_for(run_id, None, timeout))
    else:
        output.show({"id": run_id}, run_id)


@click.command()
@run_argument
@app_command
async def show(app: Queuety, run: Run) -> None:
    """Print the status and state."""
    output.show_record(await lookups.status_of_kind(app, run))


@click.command()
@click.option("--older-than", type=DURATION, required=True, help="Time since the end.")
@click.option("--status", type=click.Choice(sorted(each.value for each in ENDED)))
@click.option("--name", help="Only runs of this name.")
@yes_option
@app_command
async def purge(
    app: Queuety, older_than: float, status: str | None, name: str | None, yes: bool
) -> None:
    """Delete runs that have ended and cannot be retried."""
    kind, statuses = kind_of_group(), [status] if status else ENDED

    async def left() -> int:
        rows = await (app.machine_counts() if kind == "machine" else lookups.workflow_counts(app))
        return sum(row.count for row in rows if name in (None, row.name) and row.status in statuses)

    bulk.confirm(f"Delete these {kind}s and their history?", yes)
    call = app.purge_machines if kind == "machine" else app.purge_workflows
    await bulk.shrink(functools.partial(call, older_than, status=status, name=name), left, "purged")


COMMANDS = [start, show, purge]
