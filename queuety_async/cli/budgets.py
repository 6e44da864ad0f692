"""`queuety budgets`."""

from typing import Any

import click

from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.commands import app_command, stacked
from queuety_async.cli.inputs import DURATION
from queuety_async.kernel.partly import Partly
from queuety_async.model.job_records import BudgetUsage


@click.group()
def budgets() -> None:
    """See and change limits on concurrency, cost and rate."""


_which_budget = stacked(
    click.option("--group", "-g", help="A group's budget, as in llm or 'tenant:*'."),
    click.option("--queue", "-q", help="A queue's budget."),
)


def _use(used: int, limit: int | None) -> str:
    return str(used) if limit is None else f"{used}/{limit}"


def _rate(usage: BudgetUsage) -> str | None:
    if usage.rate is None:
        return None
    return f"{output.as_text(usage.rate)} per {output.as_text(usage.per)} s"


@budgets.command("list")
@click.option("--limit", "-n", default=1000, help="Rows to print.")
@app_command
async def list_(app: Queuety, limit: int) -> None:
    """List the budgets that have limits or are in use, those that hold up the most first."""
    columns: output.Columns = [
        "group",
        "queue",
        ("running", lambda each: _use(each.running, each.concurrency)),
        ("cost", lambda each: _use(each.cost_units, each.max_cost_units)),
        ("rate", _rate),
        "tokens",
        "waiting",
        "blocked",
        ("held until", "held_until"),
    ]
    output.show_table(await app.list_budgets(limit=limit), columns)


@budgets.command()
@_which_budget
@app_command
async def show(app: Queuety, group: str | None, queue: str | None) -> None:
    """Print one budget's limits and use."""
    output.show_record(await app.budget_usage(group=group, queue=queue))


async def _show_changed(app: Queuety, group: str | None, queue: str | None) -> None:
    with Partly("the budget is changed", done=True):
        output.show_record(await app.budget_usage(group=group, queue=queue))


@budgets.command("set")
@_which_budget
@click.option("--concurrency", type=int, help="Handlers at once.")
@click.option("--max-cost-units", type=int, help="Cost units in flight.")
@click.option("--rate", type=float, help="Cost units for each --per.")
@click.option("--per", type=DURATION, help="The rate's period. Default: a second.")
@click.option("--burst", type=float, help="What the bucket holds. Default: the rate.")
@click.option(
    "--unset",
    type=click.Choice(["concurrency", "max-cost-units", "rate"]),
    multiple=True,
    help="Remove a limit.",
)
@app_command
async def set_(
    app: Queuety, group: str | None, queue: str | None, unset: tuple[str, ...], **limits: Any
) -> None:
    """Set the limits that are named, across all workers."""
    changes = {name: value for name, value in limits.items() if value is not None}
    for name in unset:
        if changes.setdefault(name.replace("-", "_")) is not None:
            raise click.UsageError(f"--{name} is both set and unset.")
    await app.set_budget(group=group, queue=queue, **changes)
    await _show_changed(app, group, queue)


@budgets.command()
@_which_budget
@app_command
async def delete(app: Queuety, group: str | None, queue: str | None) -> None:
    """Remove all of a budget's limits."""
    await app.delete_budget(group=group, queue=queue)
    await _show_changed(app, group, queue)
