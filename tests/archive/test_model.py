"""The reference model's answers hold with the run archived, or moved, at random points."""

from collections import Counter

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from queuety_async import Queuety
from queuety_async.testing import harness
from tests.archive.conftest import DAY, LONG, archive_now, archived
from tests.charts import test_model as charts
from tests.machines import test_model as machines

seen = Counter()


async def archive(h, machine_id, model):
    await archive_now(h)
    count = await archived(h.app)
    assert count == (model.status != "running")
    seen.update(archived=count)


async def export_and_import(h, machine_id, model):
    """Undelivered events belong to the namespace, and go when the original is deleted."""
    await machines.compare_undelivered(h.app, machine_id, model)
    seen.update(moved=1, moved_from_the_archive=await archived(h.app))
    bundle = await h.app.get_run(machine_id).export()
    await h.app.delete_machine(machine_id)
    assert await h.load(bundle) == machine_id
    model.undelivered.clear()


DISTURBANCES = st.sampled_from([archive] * 3 + [export_and_import]).map(lambda it: ("call", it))


@pytest.fixture(scope="module")
def run_on_server(server, tmp_path_factory):
    app = Queuety(archive_after=9000 * DAY)
    tools = harness(app, url=server.url, archive=tmp_path_factory.mktemp("archive").as_uri())
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(tools) as h:
        h.app.action(queue="actions")(machines.scripted)
        yield lambda *example: portal.call(machines.play, h, *example)


def test_a_machine_does_what_the_reference_model_does_wherever_it_is(run_on_server):
    @settings(
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        graph=machines.graphs(),
        state=machines.OBJECTS,
        steps=st.lists(machines.STEPS | DISTURBANCES, min_size=16, max_size=30),
    )
    def check(graph, state, steps):
        run_on_server(graph, state | {"ballast": LONG}, steps)

    check()
    assert min(seen[each] for each in ("archived", "moved", "moved_from_the_archive")) > 10, seen


class ArchivingTable(charts.Table):
    async def step(self, rng, run, model):
        await super().step(rng, run, model)
        if rng.random() < 0.5:
            await archive_now(self.h)
            seen.update(charts=await archived(self.app))


@pytest.mark.filterwarnings("ignore:.*never taken")
async def test_a_chart_does_what_the_w3c_algorithm_does_wherever_it_is(h, namespace):
    table = ArchivingTable(h, namespace, None)
    for queue in charts.QUEUES:
        await h.app.pause_queue(queue)
    for seed in range(8):
        await table.play(seed, 0, {"ballast": LONG})
    assert seen["charts"] > 10
