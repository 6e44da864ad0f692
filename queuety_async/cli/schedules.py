"""`queuety schedules`."""

import click

from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.commands import code_command


@click.group()
def schedules() -> None:
    """See the schedules that your code declares."""


@schedules.command("list")
@code_command
async def list_(app: Queuety) -> None:
    """List the schedules, and when each is next due."""
    columns: output.Columns = [
        "name",
        "rule",
        "overlap",
        ("next", "next_run_at"),
        ("last started", "last_id"),
    ]
    output.show_table(await app.list_schedules(), columns)
