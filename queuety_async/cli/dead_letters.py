"""The commands of `queuety jobs` that are about dead letters."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import click

from queuety_async.app import Queuety
from queuety_async.cli import bulk, output
from queuety_async.cli.commands import app_command, stacked, yes_option
from queuety_async.cli.inputs import DURATION, Moment
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.model.records import moment

COLUMNS: output.Columns = ["id", ("job", "handler"), "queue", "attempts"]

queue_option = click.option("--queue", "-q", help="Only this queue.")
handler_option = click.option("--handler", metavar="NAME", help="Only jobs of this name.")
_filter_options = stacked(
    queue_option,
    handler_option,
    click.option("--error-class", metavar="NAME", help="Only this error, as in ValueError."),
    click.option("--until", type=Moment(), help="Only those that had failed by then."),
)
_ids_or_all = stacked(
    click.argument("ids", metavar="[ID]...", nargs=-1),
    click.option(
        "--all", "everything", is_flag=True, help="Every dead letter that fits the filters."
    ),
    _filter_options,
)


@click.command()
@_filter_options
@page_options
@app_command
async def dead(app: Queuety, **options: Any) -> None:
    """List dead letters, the latest first."""
    columns: output.Columns = [
        *COLUMNS,
        ("failed", lambda job: job.updated_at.isoformat()),  # In full, for --until.
        ("class", lambda job: (job.error or {}).get("class")),
        ("error", "error_message"),
    ]
    await show_pages(app.dead_letters, columns, **options)


@click.command()
@_filter_options
@app_command
async def causes(app: Queuety, **filters: Any) -> None:
    """Count dead letters by queue, job and error class."""
    columns: output.Columns = [
        "queue",
        ("job", "handler"),
        ("class", "error_class"),
        "count",
        ("latest", lambda group: group.latest_at.isoformat()),
    ]
    output.show_table(await app.dead_letter_counts(**filters), columns)


def _check_choice(ids: tuple[str, ...], everything: bool, *filters: Any) -> None:
    if bool(ids) == everything:
        raise click.UsageError("give either ids or --all.")
    if ids and any(each is not None for each in filters):
        raise click.UsageError("filters go with --all, not with ids.")


async def _apply_to_all(
    app: Queuety, call: Callable[..., Awaitable[int]], filters: dict[str, Any], participle: str
) -> None:
    spared: int | None = None

    async def left() -> int:
        """A filtered count reads each dead letter, so it is taken only once."""
        nonlocal spared
        total = sum(each.dead for each in await app.list_queues())
        if spared is None:
            spared = total - sum(each.count for each in await app.dead_letter_counts(**filters))
        return total - spared

    await bulk.shrink(functools.partial(call, **filters), left, participle)


@click.command()
@_ids_or_all
@app_command
async def retry(app: Queuety, ids: tuple[str, ...], everything: bool, **filters: Any) -> None:
    """Enqueue dead letters again.

    - stands for the ids on stdin.
    """
    _check_choice(ids, everything, *filters.values())
    if ids:
        return await bulk.apply_to_each(ids, app.retry_job, "retried")
    return await _apply_to_all(app, app.retry_dead_letters, filters, "retried")


@click.command()
@_ids_or_all
@click.option("--older-than", type=DURATION, help="Only those that failed this long ago.")
@yes_option
@app_command
async def purge(
    app: Queuety,
    ids: tuple[str, ...],
    everything: bool,
    older_than: float | None,
    yes: bool,
    **filters: Any,
) -> None:
    """Delete dead letters.

    - stands for the ids on stdin.
    """
    _check_choice(ids, everything, older_than, *filters.values())
    if ids:
        return await bulk.apply_to_each(ids, app.purge_job, "purged")
    if not yes:
        # What fails while the question is open is not among those that were agreed to.
        groups = await app.dead_letter_counts(**filters)
        filters["until"] = max((each.latest_at for each in groups), default=moment(0))
        count = f"{'up to ' if older_than else ''}{sum(each.count for each in groups):,}"
        bulk.confirm(f"Delete {count} dead letters?", yes)
    call = functools.partial(app.purge_dead_letters, older_than=older_than or 0)
    return await _apply_to_all(app, call, filters, "purged")


COMMANDS = [dead, causes, retry, purge]
