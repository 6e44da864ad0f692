"""`on_end` tells exactly the reference model's endings, through forks, migrations and deletes."""

import contextlib
import copy
import json
from collections import defaultdict

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from queuety_async import MigrationError, Queuety
from queuety_async.testing import harness
from tests.machines.reference import Model
from tests.machines.test_model import OBJECTS, STEPS, graphs, scripted, take_step, to_builder

ABSENT = "absent"
REMOVALS = st.sampled_from(["cancel", "delete", "erase"])
MORE_STEPS = st.sampled_from(
    [STEPS] * 8 + [st.tuples(st.just("fork"), REMOVALS), st.just(("migrate",))]
).flatmap(lambda step: step)
told = defaultdict(list)


def ending(version, status, has_error, data):
    return json.dumps(
        [version, status, has_error, [data.get(k, ABSENT) for k in ("a", "b", "log")]]
    )


class EndingModel(Model):
    """An action that is refused takes its endings back with the rest of its changes."""

    version, endings = 0, ()

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "status" and value in ("completed", "failed", "cancelled"):
            self.endings += (ending(self.version, value, self.can_retry, self.data),)


def declare_job(app, version):
    @app.job(name=f"tell_{version}")
    async def tell(run_id, status, error, a=ABSENT, b=ABSENT, log=ABSENT):
        told[run_id].append(ending(version, status, bool(error), {"a": a, "b": b, "log": log}))


async def remove(run, model, how):
    if model.control("cancel") and how == "cancel":
        await run.cancel()
    await run.delete(cascade=how == "erase")


async def compare(h, run, model):
    await h.drain()
    assert sorted(told[run.id]) == sorted(model.endings)


async def fork_and_remove(h, run, model, how):
    """With the actions' queue paused, the copy does nothing but end."""
    forked, twin = h.app.get_run(await run.fork()), copy.copy(model)
    twin.endings, twin.mailbox, twin.undelivered, twin.paused = (), [], [], False
    twin.status = model.node.terminal or "waiting_event"
    await compare(h, forked, twin)
    await remove(forked, twin, how)
    await compare(h, forked, twin)


async def play(h, graph, state, steps, removal):
    await h.app.pause_queue("actions")
    plain = to_builder(h.app, graph)
    builders = [plain.on_end(h.app.job_named(f"tell_{version}")) for version in (0, 1)]
    builders[1].build()
    run = h.app.get_run(await builders[0].dispatch(state))
    model = EndingModel(graph, dict(state))
    for step in steps:
        print(f"{step} in {model.state}, {model.status}, paused: {model.paused}")
        if step[0] == "fork":
            await fork_and_remove(h, run, model, step[1])
        elif step[0] == "migrate":
            with contextlib.suppress(MigrationError):
                await h.app.migrate_machine(run.id, builders[1 - model.version])
                model.version = 1 - model.version
        else:
            await take_step(h, run.id, model, step)
        await compare(h, run, model)
    await remove(run, model, removal)
    await compare(h, run, model)


@pytest.fixture(scope="module")
def run_on_server(server):
    tools = harness(Queuety(), url=server.url)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(tools) as h:
        h.app.action(queue="actions")(scripted)
        for version in (0, 1):
            declare_job(h.app, version)
        yield lambda *example: portal.call(play, h, *example)


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(graphs(), OBJECTS, st.lists(MORE_STEPS, min_size=12, max_size=30), REMOVALS)
def test_each_ending_is_told_once(run_on_server, graph, state, steps, removal):
    run_on_server(graph, state, steps, removal)
