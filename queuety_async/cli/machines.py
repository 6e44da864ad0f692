"""`queuety machines`."""

from typing import Any

import click

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.cli import bulk, kind_commands, output
from queuety_async.cli.commands import app_command, code_command, timeout_option
from queuety_async.cli.exits import Failure
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.cli.run_commands import COMMANDS, EVENT_COMMANDS, run_argument
from queuety_async.cli.run_filters import listing_options
from queuety_async.cli.run_output import VERSION, active_states, run_columns, show_outcome
from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs.run import Run
from queuety_async.machines.builder import MachineBuilder
from queuety_async.model.enums import ENDED, StateMachineStatus
from queuety_async.model.records import MigrationReport

_MIGRATION_PAGE = 200


@click.group(commands=[*COMMANDS, *EVENT_COMMANDS, *kind_commands.COMMANDS])
def machines() -> None:
    """List, inspect, start and steer state machines."""


@machines.command("list")
@click.option("--status", type=click.Choice([each.value for each in StateMachineStatus]))
@listing_options
@app_command
async def list_(app: Queuety, **options: Any) -> None:
    """List machines, newest first."""
    columns = run_columns(("state", active_states), ("updated", "updated_at"))
    await show_pages(app.list_machines, columns, **options)


@machines.command()
@click.option("--leaves", is_flag=True, help="Count live machines in each region of a chart.")
@app_command
async def counts(app: Queuety, leaves: bool) -> None:
    """Count the machines in each state."""
    if leaves:
        output.show_table(await app.leaf_counts(), ["name", VERSION, "state", "count"])
    else:
        columns: output.Columns = ["name", VERSION, ("state", "current_state"), "status", "count"]
        output.show_table(await app.machine_counts(), columns)


@machines.command()
@run_argument
@click.option("--state", help="Wait only until it reaches this state.")
@timeout_option
@app_command
async def wait(app: Queuety, run: Run, state: str | None, timeout: float | None) -> None:
    """Wait for the end. Exits with 1 if it failed or was cancelled."""
    show_outcome(await app.machine_wait(run.id, state, timeout))


@machines.command()
@click.argument("name")
@click.option("--rename", nargs=2, multiple=True, metavar="OLD NEW", help="Map a state's name.")
@click.option("--version", help="Only machines that are on this version.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@code_command
async def migrate(
    app: Queuety, name: str, rename: list[tuple[str, str]], version: str | None, dry_run: bool
) -> None:
    """Move live machines to the registered definition of NAME. It is safe to repeat."""
    builder = lookups.builder(app, name, "machine")
    assert isinstance(builder, MachineBuilder)
    behind = sum(
        each.count
        for each in await app.machine_counts()
        if each.name == name
        and each.status not in ENDED
        and each.definition_hash != builder.build().hash
        and version in (None, each.definition_version)
    )
    migrated, skipped, cursor = list[str](), dict[str, str](), None
    with Partly() as partly, bulk.progress("migrated", behind) as bar:
        while True:
            page = await app.migrate_machines(
                builder,
                dict(rename),
                version=version,
                dry_run=dry_run,
                limit=_MIGRATION_PAGE,
                cursor=cursor,
            )
            migrated += page.migrated
            skipped |= page.skipped
            partly.done = bool(migrated) and not dry_run
            bar.update(len(page.migrated) + len(page.skipped))
            if not (cursor := page.cursor):
                break
    summary = f"{'would migrate' if dry_run else 'migrated'} {len(migrated)}"
    lines = [summary, *(f"skipped {each}: {why}" for each, why in skipped.items())]
    report = MigrationReport(migrated, skipped, None, dry_run)
    output.show(report, lambda: "\n".join(map(output.inert, lines)))
    if skipped:
        raise Failure(f"{len(skipped)} could not move.")


@machines.command()
@page_options
@app_command
async def undelivered(app: Queuety, **paging: Any) -> None:
    """List accepted events that no transition took."""
    columns: output.Columns = [
        "id",
        ("machine", "machine_id"),
        "event",
        "reason",
        ("time", "created_at"),
        "payload",
    ]
    await show_pages(app.undelivered_events, columns, **paging)


@machines.command()
@bulk.ids_argument
@app_command
async def discard(app: Queuety, ids: tuple[str, ...]) -> None:
    """Take undelivered events off their list.

    - stands for the ids on stdin.
    """
    await bulk.apply_to_each(ids, app.discard_undelivered, "discarded")
