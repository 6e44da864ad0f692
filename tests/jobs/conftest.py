import itertools

import pytest

from queuety_async import Queuety
from queuety_async.testing import harness
from tests.jobs.support import Gates


@pytest.fixture
async def ordered(server, namespace):
    """A harness with one shard, within which order holds."""
    async with harness(Queuety(shards=1), url=server.url, namespace=namespace) as tools:
        yield tools


@pytest.fixture
async def one_shard(server, namespace):
    async with Queuety(server.url, namespace=namespace, shards=1) as entered:
        yield entered


@pytest.fixture
async def other_app(server, namespace, app):
    """Stands for another process: it shares only Redis with `app`."""
    async with Queuety(server.url, namespace=namespace) as entered:
        yield entered


@pytest.fixture
def gates():
    return Gates()


@pytest.fixture(params=["job", "action"])
def declare(request):
    """Declare `body(ctx, values)` as a job or a state's action. Gives `start(name, ...)`."""
    numbers = itertools.count()

    def as_job(app, body, name, options):
        @app.job(name=name, **options)
        async def work(ctx, name, tenant, cost):
            await body(ctx, {"name": name, "tenant": tenant, "cost": cost})

        async def start(values):
            return (await work.enqueue(**values)).id

        return start

    def as_action(app, body, name, options):
        @app.action(name=name, **options)
        async def work(ctx, state):
            await body(ctx, state)
            return "done"

        builder = app.machine(name).state("working").action(work).on("done", "ended")
        return builder.state("ended", "completed").dispatch

    def declare(app, body, **options):
        make = as_job if request.param == "job" else as_action
        start = make(app, body, f"work{next(numbers)}", options)
        return lambda name, tenant="a", cost=1: start(
            {"name": name, "tenant": tenant, "cost": cost}
        )

    async def error_of(app, identifier):
        if request.param == "job":
            return (await app.job_status(identifier)).error_message
        return (await app.machine_status(identifier)).error_message

    declare.error_of = error_of
    declare.cancel = lambda app, identifier: (
        app.cancel_job if request.param == "job" else app.cancel_machine
    )(identifier)
    return declare
