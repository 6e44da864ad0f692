"""The options with which `runs`, `machines` and `workflows` narrow a listing."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import click

from queuety_async.cli import output
from queuety_async.cli.commands import Function
from queuety_async.cli.inputs import Moment
from queuety_async.cli.paging import page_options, show_pages
from queuety_async.model.records import Page


def _where(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    where: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
        if where.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values, and no run has both.")
    return where


def listing_options(function: Function) -> Function:
    time = functools.partial(click.option, type=Moment())
    for add in (
        page_options,
        time("--entered-before", help="Only those in the same visit since before then."),
        time("--created-before", help="Only those started before then."),
        time("--created-after", help="A TIME has a zone, or is an age such as 2d."),
        click.option("--key-prefix", help="Only those whose idempotency key starts so."),
        click.option("--key", help="Only those with this idempotency key."),
        click.option("--parent", metavar="ID", help="Only those that this run started."),
        click.option("--version", help="Only those of this version."),
        click.option(
            "--where",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_where,
            help="Only those with this value of an indexed key. Repeatable.",
        ),
        click.option("--state", help="Only those in this state, or at this step."),
        click.option("--name", help="Only runs of this name."),
    ):
        function = add(function)
    return function


def run_columns(**own: str | Callable[[Any], object]) -> output.Columns:
    """Commands that read a listing take its first two columns (`targets.py`)."""
    return {"id": "id", "visit": "visit", **own, "indexed": lambda row: row.indexed or None}


async def show_listing(
    read: Callable[..., Awaitable[Page[Any]]], columns: output.Columns, **options: Any
) -> None:
    paging = {name: options.pop(name) for name in ("limit", "cursor", "everything", "only_ids")}
    await show_pages(functools.partial(read, **options), columns, **paging)
