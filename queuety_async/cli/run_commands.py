"""The commands that are calls on a `Run`, which `runs`, `machines` and `workflows` share."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import click

from queuety_async.app import Queuety
from queuety_async.cli import bulk, output
from queuety_async.cli.commands import app_command, timeout_option
from queuety_async.cli.inputs import Json, is_source
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.cli.run_output import EVENT_COLUMNS, ROW_COLUMNS, event_detail, show_outcome
from queuety_async.cli.targets import resolve
from queuety_async.kernel.runs.run import Run
from queuety_async.model import limits
from queuety_async.model.errors import NotFound
from queuety_async.model.records import Chunk

run_argument = click.argument("run", metavar="ID")
runs_argument = click.argument("target", metavar="ID")
if_visit_option = click.option("--if-visit", type=int, help="Refuse if the run has moved on since.")
event_id_option = click.option("--event-id", help="Makes a repeat of this command harmless.")
_with_state_option = click.option(
    "--with-state", is_flag=True, help="In JSON, add the state around each event."
)
MANY_HELP = (
    "An ID may be a key. - and @file stand for the ids, keys or listing that they hold; a listed "
    "run is skipped if it has moved on."
)


@click.command()
@run_argument
@page_options
@app_command
async def children(app: Queuety, run: Run, **paging: Any) -> None:
    """List the runs that it has started, newest first."""
    await show_pages(run.children, ROW_COLUMNS, **paging)


@click.command()
@run_argument
@click.argument("key", required=False)
@app_command
async def artifacts(app: Queuety, run: Run, key: str | None) -> None:
    """List the artifacts, or print the one under KEY."""
    if key is None:
        output.show_table(await run.artifacts(), ["key", "kind", ("updated", "updated_at")])
    elif artifact := await run.artifact(key):
        output.show_record(artifact)
    else:
        raise NotFound(f"{run.id!r} has no artifact {key!r}.")


@click.command()
@run_argument
@click.option("--limit", "-n", default=100, help="Events to print.")
@click.option("--after", default=0, help="Start after the event with this id.")
@click.option("--all", "everything", is_flag=True, help="Print to the end.")
@_with_state_option
@app_command
async def timeline(
    app: Queuety, run: Run, limit: int, after: int, everything: bool, with_state: bool
) -> None:
    """Print the history, oldest first."""
    read = functools.partial(run.timeline, with_state=with_state)
    events = await read(limits.PAGE if everything else limit, after)
    while everything and events and (page := await read(limits.PAGE, events[-1].id)):
        events += page
    output.show_table(events, EVENT_COLUMNS)
    if not everything and events and await read(1, events[-1].id):
        output.note(f"There are more: add --all, or --after {events[-1].id}")


@click.command()
@run_argument
@click.option("--after", metavar="CURSOR", help="Start after this cursor.")
@click.option("--kind", "kinds", multiple=True, help="A type of event, or chunk.")
@_with_state_option
@app_command
async def watch(
    app: Queuety, run: Run, after: str | None, kinds: tuple[str, ...], with_state: bool
) -> None:
    """Follow events and chunks until the end. With --json, each is a line."""
    async with contextlib.aclosing(run.watch(after, kinds or None, with_state=with_state)) as items:
        async for item in items:
            if isinstance(item, Chunk):
                content = [item.text] if item.kind == "text" else [item.kind, item.value]
                words: list[object] = ["chunk", *content]
            else:
                words = [item.created_at, item.event, item.state_name, event_detail(item)]
            output.show(item, "  ".join(output.as_text(each) for each in words if each))


@click.command()
@run_argument
@_with_state_option
@app_command
async def trace(app: Queuety, run: Run, with_state: bool) -> None:
    """Print the whole trace bundle, always as JSON."""
    click.echo(output.to_json(await run.trace(with_state=with_state)))


@click.command("state-at")
@run_argument
@click.argument("event_id", type=int)
@app_command
async def state_at(app: Queuety, run: Run, event_id: int) -> None:
    """Print the state after an event of the timeline, as JSON."""
    click.echo(output.to_json(await run.state_at(event_id)))


@click.command()
@run_argument
@click.option("--at-event", type=int, help="For a machine: copy it as it was after this event.")
@if_visit_option
@app_command
async def fork(app: Queuety, run: Run, at_event: int | None, if_visit: int | None) -> None:
    """Start a copy, and print its id."""
    copy_id = await run.fork(at_event, if_visit=if_visit)
    output.show({"id": copy_id}, copy_id)


async def send_to(app: Queuety, target: str, **arguments: Any) -> None:
    """The arguments are those of `Run.send`."""
    if is_source(target):
        await bulk.apply_to_runs(app, [target], Run.send, "sent to", **arguments)
    else:
        receipt = await (await resolve(app, target)).send(**arguments)
        output.show(receipt, receipt.outcome)


@click.command(epilog=MANY_HELP)
@runs_argument
@click.argument("event")
@click.argument("payload", type=Json(), required=False)
@event_id_option
@if_visit_option
@click.option("--wait", is_flag=True, help="Wait until the run next waits or ends.")
@timeout_option
@app_command
async def send(
    app: Queuety, target: str, wait: bool, timeout: float | None, **arguments: Any
) -> None:
    """Send an event.

    PAYLOAD is a JSON object, @file, or - for stdin. Without --app, an event with a Python
    guard or a schema is queued for a worker to judge; --wait reports the verdict.
    """
    if not wait and timeout is None:
        await send_to(app, target, **arguments)
        return
    if is_source(target):
        raise click.UsageError("--wait and --timeout are for one run.")
    run = await resolve(app, target)
    if run.kind == "machine":
        show_outcome(await app.machine_call(run.id, timeout=timeout, **arguments))
    else:
        show_outcome(await run.call(timeout=timeout, **arguments))


def _control(
    call: Callable[..., Awaitable[None]], participle: str, summary: str, *own: click.Option
) -> click.Command:
    @click.command(call.__name__, help=f"{summary}\n\n{MANY_HELP}", params=list(own))
    @bulk.ids_argument
    @if_visit_option
    @app_command
    async def control(app: Queuety, ids: tuple[str, ...], **options: Any) -> None:
        await bulk.apply_to_runs(app, ids, call, participle, **options)

    return control


_ERASES = "Also erase descendants, and the jobs and undelivered events of them all."
_CASCADE = click.Option(["--cascade"], is_flag=True, help=_ERASES)
_CONTROLS = [
    _control(Run.cancel, "cancelled", "Cancel each ID."),
    _control(Run.pause, "paused", "Pause each ID."),
    _control(Run.resume, "resumed", "Resume each paused ID."),
    _control(Run.retry, "retried", "Run again what failed in each ID."),
    _control(Run.delete, "deleted", "Delete each ID and its history.", _CASCADE),
]
COMMANDS = [children, artifacts, timeline, watch, trace, fork, *_CONTROLS]
# In their place `workflows` has signals, and the state after a step.
EVENT_COMMANDS = [send, state_at]
