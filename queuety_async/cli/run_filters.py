"""The options with which `runs`, `machines` and `workflows` narrow a listing."""

import functools

import click

from queuety_async.cli.commands import stacked
from queuety_async.cli.inputs import Moment
from queuety_async.cli.paging import page_options


def _where(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    where: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
        if where.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values, and no run has both.")
    return where


_time = functools.partial(click.option, type=Moment())
listing_options = stacked(
    click.option("--name", help="Only runs of this name."),
    click.option("--state", help="Only those in this state, or at this step."),
    click.option(
        "--where",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_where,
        help="Only those with this value of an indexed key. Repeatable.",
    ),
    click.option("--version", help="Only those of this version."),
    click.option("--parent", metavar="ID", help="Only those that this run started."),
    click.option("--key", help="Only those with this idempotency key."),
    click.option("--key-prefix", help="Only those whose idempotency key starts so."),
    _time("--created-after", help="A TIME has a zone, or is an age such as 2d."),
    _time("--created-before", help="Only those started before then."),
    _time("--entered-before", help="Only those in the same visit since before then."),
    page_options,
)
