"""Work on many things at once, with progress on a terminal."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.exits import FAILED, exit_code
from queuety_async.cli.targets import read_targets, resolve
from queuety_async.model.errors import EventRejected, QueuetyError, WrongStatus

Item = TypeVar("Item")

_BATCH = 500
_LOOK_SECONDS = 0.25

ids_argument = click.argument("ids", metavar="ID...", nargs=-1, required=True)


def progress(label: str, total: int) -> Any:
    hidden = total < 2 or not sys.stderr.isatty()
    return click.progressbar(
        length=total, label=label, file=sys.stderr, hidden=hidden, show_pos=True
    )


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[at : at + _BATCH] for at in range(0, len(items), _BATCH))


class _MovedOn(Exception):
    """The run has left the visit at which it was listed."""


async def apply_to_each(
    ids: Sequence[str], call: Callable[[str], Awaitable[Any]], participle: str
) -> None:
    await _apply(list(read_targets(ids)), call, participle)


async def apply_to_runs(
    app: Queuety,
    words: Sequence[str],
    call: Callable[..., Awaitable[Any]],
    participle: str,
    if_visit: int | None,
    **arguments: Any,
) -> None:
    """`call` is a method of `Run`. A listed run that has moved on is skipped, and is no error."""
    targets = read_targets(words)
    if if_visit is not None and any(targets.values()):
        raise click.UsageError("a listing gives each run's visit, so leave out --if-visit.")

    async def apply(word: str) -> None:
        run, listed_at = await resolve(app, word), targets[word]
        try:
            await call(run, if_visit=listed_at or if_visit, **arguments)
        except (EventRejected, WrongStatus):
            if listed_at and (await run.status([])).visit != listed_at:
                raise _MovedOn from None
            raise

    await _apply(list(targets), apply, participle)


async def _apply(wanted: list[str], call: Callable[[str], Awaitable[Any]], participle: str) -> None:
    """One that is refused does not stop the others, but it sets the exit code."""
    done, skipped, failed = list[str](), list[str](), dict[str, QueuetyError]()

    async def apply(each: str) -> None:
        try:
            await call(each)
        except _MovedOn:
            skipped.append(each)
        except QueuetyError as error:
            failed[each] = error
        else:
            done.append(each)

    with progress(participle, len(wanted)) as bar:
        for batch in batches(wanted):
            await asyncio.gather(*map(apply, batch))
            bar.update(len(batch))
    reasons = {each: str(error) for each, error in failed.items()}
    outcome: dict[str, object] = {"done": done, "failed": reasons}
    summary = f"{participle} {len(done)} of {len(wanted)}"
    if skipped:
        outcome["skipped"] = skipped
        summary += f"; skipped {len(skipped)} that had moved on"
    output.show(outcome, summary)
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
