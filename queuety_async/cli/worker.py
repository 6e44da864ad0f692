"""`queuety worker`, which is also `python -m queuety_async.worker`."""

import contextlib
from typing import Any

import click

from queuety_async.cli.commands import CONTEXT_SETTINGS, app_target, given
from queuety_async.cli.exits import needs_extra, reported
from queuety_async.cli.inputs import DURATION, SIZE
from queuety_async.cli.logs import configure_logging, route_structlog
from queuety_async.worker.settings import DEFAULT_THREADS, check_settings

_LEVELS = ["debug", "info", "warning", "error"]


@click.command("worker", context_settings=CONTEXT_SETTINGS)
@click.argument("target", metavar="MODULE:APP", required=False)
@click.option("--queues", "-q", multiple=True, help="Queues to serve, by commas. Default: all.")
@click.option("--concurrency", "-c", default=100, help="Handlers to run at once in a process.")
@click.option("--threads", default=DEFAULT_THREADS, help="Of those, how many may be sync ones.")
@click.option("--lease", type=DURATION, default="30s", help="Silence until others take its work.")
@click.option("--grace", type=DURATION, default="25s", help="What running work gets at shutdown.")
@click.option(
    "--processes", "-p", metavar="N|MIN:MAX", help="How many; a range follows the backlog."
)
@click.option(
    "--no-supervisor", is_flag=True, help="Work in this process, with none to replace it."
)
@click.option("--max-memory", type=SIZE, help="Replace a process that nears this, as in 512M.")
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
@click.option("--reload", is_flag=True, help="Restart when a Python file in this folder changes.")
@click.option("--health-port", type=click.IntRange(0, 65535), help="Serve /health and /live.")
@click.option("--health-host", default="127.0.0.1", help="The address for --health-port.")
@click.option("--metrics", is_flag=True, help="Also serve Prometheus's /metrics on that port.")
@click.option("--log-level", type=click.Choice(_LEVELS, case_sensitive=False), default="info")
@click.option("--log-format", type=click.Choice(["auto", "text", "json"]), default="auto")
@click.option("--url", help="Instead of the app's Redis.")
@click.option("--namespace", help="Instead of the app's namespace.")
def main(
    target: str | None,
    queues: tuple[str, ...],
    processes: str | None,
    no_supervisor: bool,
    max_memory: float | None,
    reload: bool,
    health_port: int | None,
    health_host: str,
    **rest: Any,
) -> None:
    """Run the jobs, actions and steps of an app.

    MODULE:APP defaults to $QUEUETY_APP. SIGTERM or Ctrl-C lets running work finish; a second one
    hands it back at once.
    """
    # Imported here, so that the other commands start without them.
    from queuety_async.cli.workers import health, pool, process, supervisor

    if not (target := target or app_target()):
        raise click.UsageError("name your app, as in myapp.tasks:app, or set $QUEUETY_APP.")
    if reload and rest["burst"]:
        raise click.UsageError("--reload never ends, so it cannot go with --burst.")
    if rest["metrics"] and health_port is None:
        raise click.UsageError("--metrics needs --health-port.")
    if no_supervisor and (processes or reload or max_memory):
        raise click.UsageError("--processes, --reload and --max-memory need the supervisor.")
    bounds = pool.read_range(processes or "1")
    if bounds.least < bounds.most and rest["burst"]:
        raise click.UsageError("--burst takes one number of --processes, not a range.")
    for name in ("url", "namespace"):
        rest[name] = given(name) if rest[name] is None else rest[name]
    plan = process.Plan(
        target=target,
        queues=[name.strip() for listed in queues for name in listed.split(",")],
        max_memory=None if max_memory is None else int(max_memory),
        reports_backlog=bounds.least < bounds.most,
        **rest,
    )
    route_structlog(plan.log_level)
    if not no_supervisor or health_port is not None:
        configure_logging(plan.log_level, plan.log_format)
    board = health.Board(bounds.least, longest_silence=plan.lease)
    with reported(), contextlib.ExitStack() as exits:
        check_settings(
            plan.queues, plan.concurrency, plan.lease, plan.grace, plan.max_memory, plan.threads
        )
        if plan.metrics:
            with needs_extra("prometheus", "--metrics"):
                import prometheus_client  # noqa: F401
        if health_port is not None:
            exits.enter_context(health.serving(board, health_host, health_port, plan.metrics))
        if no_supervisor:
            process.run(plan, lambda news: board.post(0, news))
        else:
            supervisor.Supervisor(plan, bounds, board, reload).run()
