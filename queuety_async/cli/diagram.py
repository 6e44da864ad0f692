"""`queuety diagram`."""

import click

from queuety_async import lookups
from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.commands import app_target, chosen_app, plain_command, run_in
from queuety_async.cli.loading import load_builder
from queuety_async.cli.targets import is_id, resolve
from queuety_async.kernel.runtime import Startable
from queuety_async.model.diagram import edges, to_mermaid
from queuety_async.model.errors import ConfigurationError, NotFound
from queuety_async.model.table import Definition
from queuety_async.workflows.outline import outline_of


def _definition(what: str) -> Definition:
    """A key may look like a builder's name or place, and the builder goes first."""
    if is_id(what):
        return _of_run(what)
    try:
        return _as_written(_builder(what).build())
    except (NotFound, ConfigurationError) as no_builder:
        try:
            return _of_run(what)
        except (NotFound, ConfigurationError) as no_run:
            raise type(no_builder)(f"{no_builder} Nor is it a run: {no_run}") from None


def _of_run(word: str) -> Definition:
    async def read(app: Queuety) -> Definition:
        return await (await resolve(app, word)).definition()

    pinned: Definition = run_in(chosen_app(), read)
    return pinned


def _builder(what: str) -> Startable:
    app = chosen_app() if app_target() else None
    if app and (what in app.registered or ":" not in what):
        return lookups.builder(app, what)
    if ":" not in what:
        raise NotFound("a builder's name needs your code: add --app MODULE:APP.")
    return load_builder(what)


def _as_written(definition: Definition) -> Definition:
    """A workflow's table has generated states, which its author would not recognise."""
    return outline_of(definition) if definition.outline else definition


@click.command()
@click.argument("what", metavar="ID|KEY|NAME|MODULE:BUILDER")
@plain_command
def diagram(what: str) -> None:
    """Print a Mermaid state diagram.

    It is of the definition that a run is pinned to, of a builder that --app registers, or of a
    builder in a module. Only the first needs Redis.
    """
    definition = _definition(what)
    mermaid = to_mermaid(definition)
    graph = {
        "name": definition.name,
        "initial": definition.initial,
        "states": [state.name for state in definition.states],
        "edges": [edge._asdict() for edge in edges(definition)],
        "mermaid": mermaid,
    }
    output.show(graph, lambda: output.inert_lines(mermaid.rstrip()))
