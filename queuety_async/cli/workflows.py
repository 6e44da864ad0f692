"""`queuety workflows`."""

from typing import Any

import click

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.cli import kind_commands, output, run_commands
from queuety_async.cli.commands import app_command, timeout_option
from queuety_async.cli.inputs import Json
from queuety_async.cli.paging import show_pages
from queuety_async.cli.run_commands import run_argument
from queuety_async.cli.run_filters import listing_options
from queuety_async.cli.run_output import run_columns, show_outcome
from queuety_async.kernel.runs.run import Run
from queuety_async.model.errors import NotFound
from queuety_async.model.workflow_records import WorkflowStatus
from queuety_async.workflows.signals import APPROVAL, INPUT, REJECTED

_STATUS = click.Choice([each.value for each in WorkflowStatus])


@click.group(commands=[*run_commands.COMMANDS, *kind_commands.COMMANDS])
def workflows() -> None:
    """List, inspect, start and steer workflows."""


@workflows.command("list")
@click.option("--status", type=_STATUS)
@listing_options
@app_command
async def list_(app: Queuety, **options: Any) -> None:
    """List runs, newest first."""
    columns = run_columns(("step", "current_step_name"), ("updated", "updated_at"))
    await show_pages(app.list_workflows, columns, **options)


@workflows.command()
@app_command
async def counts(app: Queuety) -> None:
    """Count the runs in each status."""
    output.show_table(await lookups.workflow_counts(app), ["name", "status", "count"])


def _add_signal(command: str, fixed_name: str | None, summary: str) -> None:
    name_parameter = (
        click.option("--signal", "name", default=fixed_name, help="The signal's name.")
        if fixed_name
        else click.argument("name")
    )

    explained = f"{summary}\n\nDATA is a JSON object, @file, or - for stdin."

    @workflows.command(command, help=explained, epilog=run_commands.MANY_HELP)
    @run_commands.runs_argument
    @name_parameter
    @click.argument("data", type=Json(), required=False)
    @run_commands.event_id_option
    @click.option("--if-visit", type=int, help="Only for the wait that was open at this visit.")
    @app_command
    async def send(app: Queuety, target: str, name: str, data: Any, **conditions: Any) -> None:
        await run_commands.send_to(app, target, event=name, payload=data, **conditions)


_add_signal("signal", None, "Send a signal, which is kept until a wait takes it.")
_add_signal("approve", APPROVAL, "Send an approval.")
_add_signal("reject", REJECTED, "Send a rejection.")
_add_signal("input", INPUT, "Send the input that a run waits for.")


@workflows.command()
@run_argument
@click.option("--status", type=_STATUS, help="Wait only until it has this status.")
@timeout_option
@app_command
async def wait(app: Queuety, run: Run, status: str | None, timeout: float | None) -> None:
    """Wait for the end. Exits with 1 if it failed or was cancelled."""
    found = await app.workflow_wait(run.id, status, timeout)
    show_outcome(found, expected=found.status == status)


def _step(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@workflows.command("state-at")
@run_argument
@click.argument("step")
@app_command
async def state_at(app: Queuety, run: Run, step: str) -> None:
    """Print the state after STEP, a name or an index, as JSON."""
    state = await app.workflow_state_at(run.id, _step(step))
    if state is None:
        raise NotFound(f"step {step!r} of workflow {run.id!r} has not completed.")
    click.echo(output.to_json(state))


@workflows.command()
@run_argument
@click.argument("step")
@run_commands.if_visit_option
@app_command
async def rewind(app: Queuety, run: Run, step: str, if_visit: int | None) -> None:
    """Restore the state from after STEP, a name or an index, and run on from there."""
    await app.rewind_workflow(run.id, _step(step), if_visit=if_visit)
    output.show({"id": run.id, "step": _step(step)}, f"rewound to {step}")
