"""The worker command."""

import asyncio
import os
import signal
import sys
import threading

import click

from queuety_async.cli.loading import load_app
from queuety_async.cli.logs import configure_logs
from queuety_async.model.errors import QueuetyError
from queuety_async.worker.worker import Worker


async def _serve(worker: Worker) -> None:
    """The first signal drains; a second hands back at once what still runs."""
    stopping, task = asyncio.Event(), asyncio.current_task()
    assert task

    def on_signal() -> None:
        if stopping.is_set():
            task.cancel()
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        task.get_loop().add_signal_handler(number, on_signal)
    try:
        async with worker:
            await stopping.wait()
    except asyncio.CancelledError:
        pass


@click.command(context_settings={"show_default": True})
@click.argument("target", metavar="MODULE:APP")
@click.option("--queues", "-q", multiple=True, help="Queues to serve, by commas. Default: all.")
@click.option("--concurrency", default=100, help="Handlers to run at once.")
@click.option("--lease", default=30.0, help="Seconds of silence until others take its work.")
@click.option("--grace", default=25.0, help="Seconds that running work gets at shutdown.")
def main(
    target: str, queues: tuple[str, ...], concurrency: int, lease: float, grace: float
) -> None:
    """Run the jobs, actions and steps of the app MODULE:APP."""
    configure_logs()
    try:
        names = [name.strip() for given in queues for name in given.split(",")]
        asyncio.run(_serve(load_app(target).worker(names, concurrency, lease, grace)))
    except QueuetyError as error:
        raise click.ClickException(str(error)) from None
    for thread in threading.enumerate():
        if thread.name.startswith("queuety"):
            thread.join(0.1)
            if thread.is_alive():
                # Its work was handed back, and Python would wait for it without end.
                sys.stderr.flush()
                os._exit(0)
