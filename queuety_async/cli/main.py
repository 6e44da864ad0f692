"""The root of the command. What only some commands need, those commands import."""

import click

from queuety_async.cli import (
    budgets,
    dashboard,
    diagram,
    doctor,
    jobs,
    machines,
    queues,
    runs,
    schedules,
    transfer,
    worker,
    workflows,
)
from queuety_async.cli.commands import CONTEXT_SETTINGS, common_options


@click.group("queuety", context_settings=CONTEXT_SETTINGS)
@click.version_option(package_name="queuety-async")
@common_options
def main() -> None:
    """Run and operate durable state machines, workflows and jobs.

    Exit codes: 0 done, 1 refused or failed, 2 bad input, 3 not found, 4 Redis is unavailable,
    5 a wait ran out.
    """


for each in (
    worker.main,
    dashboard.dashboard,
    runs.runs,
    machines.machines,
    workflows.workflows,
    jobs.jobs,
    queues.queues,
    budgets.budgets,
    schedules.schedules,
    diagram.diagram,
    doctor.doctor,
    transfer.export,
    transfer.import_,
):
    main.add_command(common_options(each) if isinstance(each, click.Group) else each)
