"""`queuety diagram`."""

import click

from queuety_async import lookups
from queuety_async.cli import output
from queuety_async.cli.commands import app_target, chosen_app, plain_command, run_in
from queuety_async.cli.loading import load_builder
from queuety_async.model import ids
from queuety_async.model.diagram import edges, to_mermaid
from queuety_async.model.table import Definition
from queuety_async.workflows.outline import outline_of


def _definition(what: str) -> Definition:
    if ids.shard_of(what) is not None:
        pinned: Definition = run_in(chosen_app(), lambda app: app.get_run(what).definition())
        return pinned
    app = chosen_app(needs_code=True) if app_target() or ":" not in what else None
    if app and (what in app.registered or ":" not in what):
        return _as_written(lookups.builder(app, what).build())
    return _as_written(load_builder(what).build())


def _as_written(definition: Definition) -> Definition:
    """A workflow's table has generated states, which its author would not recognise."""
    return outline_of(definition) if definition.outline else definition


@click.command()
@click.argument("what", metavar="ID|NAME|MODULE:BUILDER")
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
