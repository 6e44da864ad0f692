"""Read which runs a command is for: ids, keys, or the rows of a listing with their visits."""

import json
from collections.abc import Sequence

import click
import msgspec

from queuety_async.app import Queuety
from queuety_async.cli.inputs import is_source, read_source
from queuety_async.kernel.runs.run import Run
from queuety_async.model import checks, ids
from queuety_async.model.enums import RunKind
from queuety_async.model.errors import InvalidValue, NotFound

# By id or key, the visit at which a listing showed the run.
Targets = dict[str, int | None]

_KIND_OF_GROUP: dict[str | None, RunKind] = {"machines": "machine", "workflows": "workflow"}


class _Row(msgspec.Struct):
    id: str
    visit: int | None = None


class _Listing(msgspec.Struct):
    items: list[_Row | str]


def is_id(word: str) -> bool:
    return ids.shard_of(word) is not None


def _parse(text: str) -> Targets:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if text.lstrip().startswith("{"):
        rows = msgspec.convert(json.loads(text), _Listing).items
        return dict((row, None) if isinstance(row, str) else (row.id, row.visit) for row in rows)
    found: Targets = {}
    for line in lines:
        words = line.split()
        if words[:2] == ["ID", "VISIT"]:
            continue
        # A row goes by its own shape, so that its visit survives a grep that drops the heading.
        if is_id(words[0]) and words[1:] and words[1].isdecimal():
            found[words[0]] = int(words[1])
        else:
            # A key may have spaces, so it has a line to itself.
            found |= dict.fromkeys(words if all(map(is_id, words)) else [line])
    return found


def read_targets(words: Sequence[str]) -> Targets:
    """`-` and `@file` stand for what they hold."""
    found: Targets = {}
    for word in words:
        try:
            found |= _parse(read_source(word)) if is_source(word) else {word: found.get(word)}
        except (OSError, ValueError, RecursionError) as error:
            where = "on stdin" if word == "-" else f"in {word[1:]!r}"
            why = error.strerror if isinstance(error, OSError) else error
            raise click.UsageError(f"the ids {where} cannot be read: {why}.") from None
    return found


def kind_of_group() -> RunKind | None:
    """Under `machines` or `workflows`, a run of the other kind is unknown."""
    group = click.get_current_context().parent
    return _KIND_OF_GROUP.get(group.command.name if group else None)


async def resolve(app: Queuety, word: str) -> Run:
    """The run that an id, an idempotency key or NAME:KEY stands for."""
    kind = kind_of_group()
    if is_id(word):
        return app.get_run(word, kind=kind)
    rows = await app.list_runs(kind, key=word)
    name, _, key = word.partition(":")
    if name and key and not rows:
        rows = await app.list_runs(kind, name, key=key)
    if not rows:
        raise NotFound(f"no {kind or 'run'} has the id or key {word[:100]!r} in this namespace.")
    if len(rows) > 1:
        owners = checks.listed(f"{row.name}:{row.idempotency_key}" for row in rows)
        raise InvalidValue(f"several runs have that key. Give an id, or one of: {owners}.")
    return app.get_run(rows[0].id, kind=kind)
