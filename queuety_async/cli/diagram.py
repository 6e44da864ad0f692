"""`queuety diagram`."""

import click

from queuety_async.app import Queuety
from queuety_async.cli import output
from queuety_async.cli.commands import app_target, chosen_app, plain_command, run_in
from queuety_async.cli.loading import load_builder
from queuety_async.cli.runs import registered
from queuety_async.machines.diagram import edges, to_mermaid
from queuety_async.model import ids
from queuety_async.model.table import Definition


async def _pinned(app: Queuety, run_id: str) -> Definition:
    return await app.machine_definition(run_id)


def _definition(what: str) -> Definition:
    is_id = ids.shard_of(what) is not None
    if ":" in what and not is_id and not app_target():
        return load_builder(what).build()
    app = chosen_app(needs_code=not is_id)
    if what not in app.registered:
        if is_id:
            found: Definition = run_in(app, lambda entered: _pinned(entered, what))
            return found
        if ":" in what:
            return load_builder(what).build()
    return registered(app, what).build()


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
