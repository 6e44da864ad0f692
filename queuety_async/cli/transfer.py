"""`queuety export` and `queuety import`: move a whole namespace to another Redis."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import click

from queuety_async.app import reconfigure
from queuety_async.cli import output
from queuety_async.cli.commands import chosen_app, plain_command, run_in
from queuety_async.cli.exits import Failure
from queuety_async.kernel.runtime import runtime_of
from queuety_async.store.transfer import importing
from queuety_async.store.transfer.exporting import export_namespace
from queuety_async.store.transfer.frames import Summary


def _told(verb: str, summary: Summary) -> str:
    return f"{verb} {summary.runs:,} runs ({summary.archived:,} archived) and {summary.jobs:,} jobs"


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """An export that fails leaves an earlier one as it was."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}-") as folder:
        with (unfinished := Path(folder, "export")).open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.chmod(0o600)
        unfinished.replace(path)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@plain_command
def export(file: Path) -> None:
    """Write the whole namespace to FILE, or with - to stdout.

    That is every run, job, budget and schedule, and the archived runs too. Stop its workers and
    whatever sends it work first.
    """
    app, is_piped = chosen_app(), str(file) == "-"
    if is_piped and sys.stdout.isatty():
        raise click.UsageError("an export is binary; give a file, or pipe it.")
    reconfigure(app, is_mover=True)
    try:
        with contextlib.nullcontext(sys.stdout.buffer) if is_piped else _replacing(file) as sink:
            summary = run_in(app, lambda it: export_namespace(runtime_of(it).store, sink))
    except OSError as error:
        if not error.errno:
            raise
        raise Failure(f"cannot write {file}: {error.strerror}.") from None
    if is_piped:
        output.note(_told("exported", summary))
    else:
        output.show(summary, _told("exported", summary))


@click.command("import")
@click.argument("file", type=click.File("rb"))
@plain_command
def import_(file: BinaryIO) -> None:
    """Fill an unused namespace from FILE, or with - from stdin.

    If it stops, run it again. Until it ends, the namespace refuses every other call.
    """
    app = chosen_app()
    with contextlib.ExitStack() as exits:
        if not file.seekable():
            copy = cast(BinaryIO, exits.enter_context(tempfile.TemporaryFile()))
            shutil.copyfileobj(file, copy)
            file = copy
        export_id, summary = importing.examine(file)
        reconfigure(app, is_mover=True, shards=summary.shards)
        run_in(
            app,
            lambda it: importing.import_namespace(runtime_of(it).store, file, export_id, summary),
        )
    output.show(summary, _told("imported", summary))
