"""`queuety queues`."""

import click

from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.commands import app_command


@click.group()
def queues() -> None:
    """See queues and their workers; pause and resume them."""


@queues.command("list")
@app_command
async def list_(app: Queuety) -> None:
    """List the queues that have work, had some lately, or are paused."""
    columns: output.Columns = [
        *("queue", "pending", "running", "delayed", "parked", "behind", "dead"),
        ("unhandled", lambda each: sum(each.unhandled.values())),
        ("oldest s", "oldest_age"),
        "paused",
    ]
    output.show_table(await app.list_queues(), columns)


@queues.command()
@click.argument("queue")
@app_command
async def show(app: Queuety, queue: str) -> None:
    """Print one queue's figures, lane by lane."""
    output.show_record(await app.queue_stats(queue))


@queues.command()
@click.argument("queue")
@app_command
async def pause(app: Queuety, queue: str) -> None:
    """Stop workers from taking more of a queue."""
    await app.pause_queue(queue)
    output.show({"queue": queue, "paused": True}, f"paused {queue}")


@queues.command()
@click.argument("queue")
@app_command
async def resume(app: Queuety, queue: str) -> None:
    """Let workers take from a paused queue again."""
    await app.resume_queue(queue)
    output.show({"queue": queue, "paused": False}, f"resumed {queue}")


@queues.command()
@app_command
async def workers(app: Queuety) -> None:
    """List the workers that hold a lease."""
    columns: output.Columns = [
        "id",
        "host",
        "pid",
        ("queues", lambda each: ", ".join(each.queues or ["(all)"])),
        ("running", lambda each: f"{each.running}/{each.concurrency}"),
        ("started", "started_at"),
        ("seen", "seen_at"),
    ]
    output.show_table(await app.list_workers(), columns)
