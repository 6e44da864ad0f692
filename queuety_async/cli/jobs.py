"""`queuety jobs`."""

from typing import Any

import click

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.cli import bulk, dead_letters, output
from queuety_async.cli.commands import app_command, code_command, stacked, timeout_option
from queuety_async.cli.dead_letters import COLUMNS, handler_option, queue_option
from queuety_async.cli.exits import UNAVAILABLE, Failure
from queuety_async.cli.inputs import DURATION, Json
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.jobs.job import checked_copy
from queuety_async.jobs.listing import STATUSES
from queuety_async.kernel.partly import Partly
from queuety_async.model.enums import Priority
from queuety_async.model.errors import InvalidValue, StoreError

_WAITS = [("waiting for", "waiting_for")]
_WHY = {"delayed": [("due", "run_at")], "parked": _WAITS, "behind": _WAITS}


@click.group(commands=dead_letters.COMMANDS)
def jobs() -> None:
    """Enqueue and inspect jobs, and handle dead letters."""


@jobs.command("list")
@queue_option
@handler_option
@click.option("--status", type=click.Choice(STATUSES), default="pending")
@page_options
@app_command
async def list_(app: Queuety, status: str, **options: Any) -> None:
    """List the jobs that are in line, delayed, parked at a budget, or running."""
    columns = [*COLUMNS, "priority", ("created", "created_at"), *_WHY.get(status, []), "arguments"]
    await show_pages(app.list_jobs, columns, as_array=True, status=status, **options)


@jobs.command()
@click.argument("job_id", metavar="ID")
@app_command
async def show(app: Queuety, job_id: str) -> None:
    """Print a job: its result, its error, or what it waits for."""
    output.show_record(await app.get_job(job_id).info())


@jobs.command()
@click.argument("job_id", metavar="ID")
@timeout_option
@app_command
async def result(app: Queuety, job_id: str, timeout: float | None) -> None:
    """Wait for a job, and print its result as JSON."""
    await _show_result(app, job_id, timeout)


async def _show_result(app: Queuety, job_id: str, timeout: float | None) -> None:
    handle = app.get_job(job_id)
    await handle.result(timeout)
    # As it is stored: with the user's code loaded, `result` gives objects of their types.
    click.echo(output.to_json((await handle.info()).result))


_enqueue_options = stacked(
    click.option("--queue", "-q", help="Instead of the job's own queue."),
    click.option("--priority", type=click.Choice(Priority, case_sensitive=False)),
    click.option("--delay", type=DURATION, help="Start no sooner than this."),
)


@jobs.command()
@click.argument("name")
@click.argument("arguments", type=Json(), required=False)
@_enqueue_options
@click.option("--unique", metavar="KEY", help="While a job with this key is live, give its id.")
@click.option("--wait", is_flag=True, help="Wait, and print the result instead.")
@timeout_option
@code_command
async def enqueue(
    app: Queuety, name: str, arguments: Any, wait: bool, timeout: float | None, **options: Any
) -> None:
    """Enqueue a job, and print its id.

    ARGUMENTS is a JSON object, @file, or - for stdin.
    """
    handle = await lookups.job(app, name, options).enqueue(**arguments or {})
    if wait or timeout is not None:
        with Partly(f"{handle.id} is enqueued", done=True):
            await _show_result(app, handle.id, timeout)
    else:
        output.show({"id": handle.id}, handle.id)


@jobs.command("enqueue-many")
@click.argument("name")
@click.argument("calls", type=Json(many=True))
@_enqueue_options
@code_command
async def enqueue_many(app: Queuety, name: str, calls: list[Any], **options: Any) -> None:
    """Enqueue a job for each object, and print the ids.

    CALLS is a JSON array or JSON lines: as text, @file, or - for stdin. If any is invalid, none
    is enqueued.
    """
    job = lookups.job(app, name, options)
    for number, call in enumerate(calls, 1):
        try:
            checked_copy(job, (), call)
        except InvalidValue as error:
            raise InvalidValue(f"item {number}: {error}") from None
    ids: list[str | None] = []
    try:
        with Partly("some are enqueued") as partly, bulk.progress("enqueued", len(calls)) as bar:
            for batch in bulk.batches(calls):
                ids += (handle.id for handle in await job.enqueue_many(batch))
                partly.done = True
                bar.update(len(batch))
    except StoreError as error:
        ids += (handle and handle.id for handle in error.enqueued)
        confirmed = f"{len(ids) - ids.count(None)} of {len(calls)} are confirmed, as printed"
        raise Failure(f"{error} {confirmed}.", UNAVAILABLE, error=type(error).__name__) from None
    finally:
        output.show({"ids": ids}, lambda: "\n".join(map(output.as_text, ids)))


@jobs.command()
@bulk.ids_argument
@app_command
async def cancel(app: Queuety, ids: tuple[str, ...]) -> None:
    """Cancel jobs, queued or running.

    - stands for the ids on stdin.
    """
    await bulk.apply_to_each(ids, app.cancel_job, "cancelled")


@jobs.command()
@click.option("--minutes", default=60, help="How far back to look.")
@app_command
async def stats(app: Queuety, minutes: int) -> None:
    """Print attempts, failures and durations by handler."""
    columns: output.Columns = [
        "handler",
        "completed",
        "failed",
        ("errors", lambda each: f"{each.error_rate:.1%}"),
        ("avg ms", "avg_ms"),
        ("p95 ms", "p95_ms"),
    ]
    output.show_table(await app.handler_stats(minutes), columns)
