"""`queuety runs`."""

from typing import Any, get_args

import click

from queuety_async.app import Queuety
from queuety_async.cli.commands import app_command, timeout_option
from queuety_async.cli.paging import show_pages
from queuety_async.cli.run_commands import COMMANDS, EVENT_COMMANDS, run_argument
from queuety_async.cli.run_filters import listing_options
from queuety_async.cli.run_output import ROW_COLUMNS, show_outcome, show_status
from queuety_async.kernel.runs.run import Run
from queuety_async.model.enums import RunKind


@click.group(commands=[*COMMANDS, *EVENT_COMMANDS])
def runs() -> None:
    """List, inspect and steer machines and workflows alike."""


@runs.command("list")
@click.option("--kind", type=click.Choice(get_args(RunKind)))
@click.option("--status", help="Only those with this status.")
@listing_options
@app_command
async def list_(app: Queuety, **options: Any) -> None:
    """List runs, newest first."""
    await show_pages(app.list_runs, ROW_COLUMNS, **options)


@runs.command()
@run_argument
@click.option("--key", "keys", multiple=True, help="Read only this key of the state. Repeatable.")
@click.option("--no-state", is_flag=True, help="Read none of the state but each --key.")
@app_command
async def show(app: Queuety, run: Run, keys: tuple[str, ...], no_state: bool) -> None:
    """Print the status and state, and what the run is waiting for."""
    show_status(await run.status(keys if keys or no_state else None))


@runs.command()
@run_argument
@click.option("--state", help="Wait only until it reaches this state or step.")
@click.option("--status", help="Wait only until it has this status.")
@timeout_option
@app_command
async def wait(
    app: Queuety, run: Run, state: str | None, status: str | None, timeout: float | None
) -> None:
    """Wait for the end. Exits with 1 if it failed or was cancelled."""
    found = await run.wait(state, timeout, status=status)
    show_outcome(found, expected=found.status == status)
