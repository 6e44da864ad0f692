"""The options and the output of a listing that comes in pages."""

from collections.abc import Awaitable, Callable
from typing import Any

import click

from queuety_async.cli import output
from queuety_async.cli.commands import stacked
from queuety_async.model.records import Page

_LARGE_PAGE = 1000

page_options = stacked(
    click.option("--limit", "-n", default=50, help="Rows in a page."),
    click.option("--cursor", help="Go on from an earlier page."),
    click.option("--all", "everything", is_flag=True, help="Read every page."),
    click.option("--ids", "only_ids", is_flag=True, help="Print only ids, one a line."),
)


async def show_pages(
    read: Callable[..., Awaitable[Page[Any]]],
    columns: output.Columns,
    *,
    limit: int,
    cursor: str | None,
    everything: bool,
    only_ids: bool,
    as_array: bool = False,
    **filters: Any,
) -> None:
    items: list[Any] = []
    while True:
        page = await read(limit=_LARGE_PAGE if everything else limit, cursor=cursor, **filters)
        items += page
        cursor = page.cursor
        if not (everything and cursor):
            break
    if only_ids:
        ids = [item.id for item in items]
        output.show({"items": ids, "cursor": cursor}, lambda: "\n".join(ids))
    else:
        output.show_table(items, columns, items if as_array else {"items": items, "cursor": cursor})
    if cursor and not output.wants_json():
        output.note(f"There are more: add --all, or --cursor {cursor}")
