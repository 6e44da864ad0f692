"""The commands that `runs`, `machines` and `workflows` share."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import click

from queuety_async.app import Queuety
from queuety_async.cli import bulk, output
from queuety_async.cli.commands import app_command
from queuety_async.cli.inputs import DURATION, Json, is_source
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.cli.run_output import (
    EVENT_COLUMNS,
    ROW_COLUMNS,
    event_detail,
    show_outcome,
)
from queuety_async.cli.targets import resolve
from queuety_async.kernel.runs.run import Run
from queuety_async.model import limits
from queuety_async.model.enums import RunKind
from queuety_async.model.errors import NotFound
from queuety_async.model.records import Chunk, Receipt

run_id_argument = click.argument("run_id", metavar="ID")
runs_argument = click.argument("target", metavar="ID")
timeout_option = click.option("--timeout", type=DURATION, help="How long to wait. Default: ever.")
if_visit_option = click.option("--if-visit", type=int, help="Refuse if the run has moved on since.")
event_id_option = click.option("--event-id", help="Makes a repeat of this command harmless.")
MANY_HELP = (
    "An ID may be a key. - and @file stand for the ids, keys or listing that they hold; a listed "
    "run is skipped if it has moved on."
)
_CONTROLS = (
    (Run.cancel, "cancelled", "Cancel each ID."),
    (Run.pause, "paused", "Pause each ID."),
    (Run.resume, "resumed", "Resume each paused ID."),
    (Run.retry, "retried", "Run again what failed in each ID."),
    (Run.delete, "deleted", "Delete each ID and its history."),
)


async def send_to(
    app: Queuety,
    kind: RunKind | None,
    target: str,
    event: str,
    payload: Any,
    *,
    event_id: str | None,
    if_visit: int | None,
) -> None:
    def send(run_id: str, visit: int | None) -> Awaitable[Receipt]:
        return app.get_run(run_id, kind=kind).send(
            event, payload, event_id=event_id, if_visit=visit
        )

    if is_source(target):
        await bulk.apply_to_runs(app, [target], if_visit, send, "sent to")
    else:
        receipt = await send(await resolve(app, target), if_visit)
        output.show(receipt, receipt.outcome)


@dataclass(frozen=True)
class RunCommands:
    """The commands that are calls on a `Run`. With a `kind`, a run of the other is unknown."""

    group: click.Group
    kind: RunKind | None

    def _run(self, app: Queuety, run_id: str) -> Run:
        return app.get_run(run_id, kind=self.kind)

    def add(self) -> None:
        self._add_reading()
        self._add_history()
        self._add_fork()
        for call, participle, summary in _CONTROLS:
            self._add_control(call, participle, summary)
        # `workflows` has signals, and the state after a step.
        if self.kind != "workflow":
            self._add_send()
            self._add_state_at()

    def _add_reading(self) -> None:
        @self.group.command()
        @run_id_argument
        @page_options
        @app_command
        async def children(app: Queuety, run_id: str, **paging: Any) -> None:
            """List the runs that it has started, newest first."""
            await show_pages(self._run(app, run_id).children, ROW_COLUMNS, **paging)

        @self.group.command()
        @run_id_argument
        @click.argument("key", required=False)
        @app_command
        async def artifacts(app: Queuety, run_id: str, key: str | None) -> None:
            """List the artifacts, or print the one under KEY."""
            if key is None:
                columns = {"key": "key", "kind": "kind", "updated": "updated_at"}
                output.show_table(await self._run(app, run_id).artifacts(), columns)
            elif artifact := await self._run(app, run_id).artifact(key):
                output.show_record(artifact)
            else:
                raise NotFound(f"{run_id!r} has no artifact {key!r}.")

    def _add_history(self) -> None:
        with_state_option = click.option(
            "--with-state", is_flag=True, help="In JSON, add the state around each event."
        )

        @self.group.command()
        @run_id_argument
        @click.option("--limit", "-n", default=100, help="Events to print.")
        @click.option("--after", default=0, help="Start after the event with this id.")
        @click.option("--all", "everything", is_flag=True, help="Print to the end.")
        @with_state_option
        @app_command
        async def timeline(
            app: Queuety, run_id: str, limit: int, after: int, everything: bool, with_state: bool
        ) -> None:
            """Print the history, oldest first."""
            read = functools.partial(self._run(app, run_id).timeline, with_state=with_state)
            events = await read(limits.PAGE if everything else limit, after)
            while everything and events and (page := await read(limits.PAGE, events[-1].id)):
                events += page
            output.show_table(events, EVENT_COLUMNS)
            if not everything and events and await read(1, events[-1].id):
                output.note(f"There are more: add --all, or --after {events[-1].id}")

        @self.group.command()
        @run_id_argument
        @click.option("--after", metavar="CURSOR", help="Start after this cursor.")
        @click.option("--kind", "kinds", multiple=True, help="A type of event, or chunk.")
        @with_state_option
        @app_command
        async def watch(
            app: Queuety, run_id: str, after: str | None, kinds: tuple[str, ...], with_state: bool
        ) -> None:
            """Follow events and chunks until the end. With --json, each is a line."""
            items = self._run(app, run_id).watch(after, kinds or None, with_state=with_state)
            async with contextlib.aclosing(items):
                async for item in items:
                    if isinstance(item, Chunk):
                        content = [item.text] if item.kind == "text" else [item.kind, item.value]
                        words: list[object] = ["chunk", *content]
                    else:
                        words = [item.created_at, item.event, item.state_name, event_detail(item)]
                    output.show(item, "  ".join(output.as_text(each) for each in words if each))

        @self.group.command()
        @run_id_argument
        @with_state_option
        @app_command
        async def trace(app: Queuety, run_id: str, with_state: bool) -> None:
            """Print the whole trace bundle, always as JSON."""
            bundle = await self._run(app, run_id).trace(with_state=with_state)
            click.echo(output.to_json(bundle))

    def _add_control(
        self, call: Callable[..., Awaitable[None]], participle: str, summary: str
    ) -> None:
        @self.group.command(call.__name__, help=f"{summary}\n\n{MANY_HELP}")
        @click.argument("ids", metavar="ID...", nargs=-1, required=True)
        @if_visit_option
        @app_command
        async def control(
            app: Queuety, ids: tuple[str, ...], if_visit: int | None, **options: Any
        ) -> None:
            def apply(run_id: str, visit: int | None) -> Awaitable[None]:
                return call(self._run(app, run_id), if_visit=visit, **options)

            await bulk.apply_to_runs(app, ids, if_visit, apply, participle)

        if call is Run.delete:
            erases = "Also erase descendants, and the jobs and undelivered events of them all."
            control.params.append(click.Option(["--cascade"], is_flag=True, help=erases))

    def _add_fork(self) -> None:
        @self.group.command()
        @run_id_argument
        @click.option(
            "--at-event",
            type=int,
            hidden=self.kind == "workflow",
            help="Copy a machine as it was after this event.",
        )
        @if_visit_option
        @app_command
        async def fork(
            app: Queuety, run_id: str, at_event: int | None, if_visit: int | None
        ) -> None:
            """Start a copy, and print its id."""
            copy_id = await self._run(app, run_id).fork(at_event, if_visit=if_visit)
            output.show({"id": copy_id}, copy_id)

    def _add_send(self) -> None:
        @self.group.command(epilog=MANY_HELP)
        @runs_argument
        @click.argument("event")
        @click.argument("payload", type=Json(), required=False)
        @event_id_option
        @if_visit_option
        @click.option("--wait", is_flag=True, help="Wait until the run next waits or ends.")
        @timeout_option
        @app_command
        async def send(
            app: Queuety,
            target: str,
            event: str,
            payload: Any,
            wait: bool,
            timeout: float | None,
            **conditions: Any,
        ) -> None:
            """Send an event.

            PAYLOAD is a JSON object, @file, or - for stdin. Without --app, an event with a Python
            guard or a schema is queued for a worker to judge; --wait reports the verdict.
            """
            if not wait and timeout is None:
                await send_to(app, self.kind, target, event, payload, **conditions)
                return
            if is_source(target):
                raise click.UsageError("--wait and --timeout are for one run.")
            run = self._run(app, await resolve(app, target))
            if self.kind == "machine":
                show_outcome(await app.machine_call(run.id, event, payload, timeout, **conditions))
            else:
                show_outcome(await run.call(event, payload, timeout, **conditions))

    def _add_state_at(self) -> None:
        @self.group.command("state-at")
        @run_id_argument
        @click.argument("event_id", type=int)
        @app_command
        async def state_at(app: Queuety, run_id: str, event_id: int) -> None:
            """Print the state after an event of the timeline, as JSON."""
            click.echo(output.to_json(await self._run(app, run_id).state_at(event_id)))
