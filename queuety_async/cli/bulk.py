"""Work on many things at once, with progress on a terminal."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from queuety_async.cli import output
from queuety_async.cli.exits import FAILED, exit_code
from queuety_async.cli.inputs import with_stdin
from queuety_async.model.errors import QueuetyError

Item = TypeVar("Item")

_BATCH = 500
_LOOK_SECONDS = 0.25


def progress(label: str, total: int) -> Any:
    hidden = total < 2 or not sys.stderr.isatty()
    return click.progressbar(
        length=total, label=label, file=sys.stderr, hidden=hidden, show_pos=True
    )


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[at : at + _BATCH] for at in range(0, len(items), _BATCH))


async def apply_to_each(
    ids: Sequence[str], call: Callable[[str], Awaitable[Any]], participle: str
) -> None:
    """One id that is refused does not stop the others, but it sets the exit code."""
    wanted, done, failed = with_stdin(ids), list[str](), dict[str, QueuetyError]()

    async def apply(each: str) -> None:
        try:
            await call(each)
        except QueuetyError as error:
            failed[each] = error
        else:
            done.append(each)

    with progress(participle, len(wanted)) as bar:
        for batch in batches(wanted):
            await asyncio.gather(*map(apply, batch))
            bar.update(len(batch))
    reasons = {each: str(error) for each, error in failed.items()}
    output.show({"done": done, "failed": reasons}, f"{participle} {len(done)} of {len(wanted)}")
    for each, reason in reasons.items():
        if not output.wants_json():
            output.note(f"Error: {each}: {reason}")
    if codes := {exit_code(error) for error in failed.values()}:
        raise click.exceptions.Exit(codes.pop() if len(codes) == 1 else FAILED)


async def shrink(
    work: Callable[[], Awaitable[int]], left: Callable[[], Awaitable[int]], participle: str
) -> None:
    """Run one of the app's own bulk calls, and take its progress from how much is `left`."""
    total = await left() if sys.stderr.isatty() else 0
    task = asyncio.ensure_future(work())
    try:
        with progress(participle, total) as bar:
            while total and not (await asyncio.wait([task], timeout=_LOOK_SECONDS))[0]:
                bar.update(max(0, total - await left() - bar.pos))
            count = await task
            bar.update(max(0, count - bar.pos))
    finally:
        task.cancel()
    output.show({"count": count}, f"{participle} {count}")


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError("this deletes for good; add --yes to confirm.")
    click.confirm(question, abort=True, err=True)
