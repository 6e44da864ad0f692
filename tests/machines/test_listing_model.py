"""Listings through random events, forks, migrations and deletes, against the reference model."""

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from queuety_async import Queuety
from queuety_async.testing import harness
from tests.machines.reference_listing import IndexedModel, queries_about
from tests.machines.test_model import OBJECTS, STEPS, graphs, scripted, take_step, to_builder

INDEXES = st.sampled_from([("a",), ("a", "b"), ("a", "b"), ("b",), ()])
STARTS = st.tuples(st.just("start"), INDEXES, OBJECTS)
MOVES = st.sampled_from(
    [STEPS] * 8
    + [STARTS, st.just(("fork",)), st.just(("delete",))]
    + [st.tuples(st.just("migrate"), INDEXES, OBJECTS)] * 2
).flatmap(lambda step: step)
# With these, a value has more runs than the index keeps apart from their states.
CROWD = 31


class Population:
    def __init__(self, h, graph):
        self.h, self.graph, self.base = h, graph, to_builder(h.app, graph)
        self.models, self.crowd, self.now = {}, set(), 0

    def builder(self, index_by):
        return self.base.index_by(*index_by) if index_by else self.base

    async def start(self, index_by, state):
        machine_id = await self.builder(index_by).dispatch(state)
        self.models[machine_id] = IndexedModel(self.graph, dict(state), self.now, index_by=index_by)
        return machine_id

    async def add_crowd(self):
        for _ in range(CROWD):
            machine_id = await self.start(("a", "b"), {"a": 1, "b": 2})
            await self.h.app.pause_machine(machine_id)
            self.models[machine_id].control("pause")
            self.crowd.add(machine_id)

    async def move(self, machine_id, step):
        app, model = self.h.app, self.models[machine_id]
        match step:
            case "start", index_by, state:
                await self.start(index_by, state)
            case ("fork",) if model.is_live:
                self.models[await app.fork_machine(machine_id)] = model.forked()
            case ("delete",):
                await app.delete_machine(machine_id)
                del self.models[machine_id]
            case "migrate", index_by, updates if model.status == "waiting_event" or model.can_retry:
                to = self.builder(index_by)
                await app.migrate_machine(machine_id, to, transform=lambda state: state | updates)
                model.migrate(index_by, updates)
                await self.h.drain()
            case "send" | "control", *_:
                await take_step(self.h, machine_id, model, step)
            case "advance", ticks:
                await take_step(self.h, machine_id, model, step)
                self.now += ticks
                for other in self.models.keys() - {machine_id}:
                    self.models[other].advance(ticks)

    async def check(self, query):
        rows, cursor = [], None
        while True:
            page = await self.h.app.list_machines(
                20, name=self.base.name, cursor=cursor, **vars(query)
            )
            rows += [(row.id, row.current_state, row.status, row.indexed) for row in page]
            if not (cursor := page.cursor):
                break
        assert rows == query.answer(self.models), query


async def play(h, graph, crowded, first, moves):
    await h.app.pause_queue("actions")
    population = Population(h, graph)
    models = population.models
    try:
        if crowded:
            await population.add_crowd()
        for choice, step in moves:
            while len(active := [each for each in models if each not in population.crowd]) < 2:
                await population.start(("a", "b"), {"a": 1} | first)
            machine_id = active[choice % len(active)]
            print(step, machine_id)
            queries = [*queries_about(models[machine_id])]
            await population.move(machine_id, step)
            for each in models.keys() - population.crowd:
                queries += queries_about(models[each])
            for query in {repr(each): each for each in queries}.values():
                await population.check(query)
    finally:
        for machine_id in models:
            await h.app.delete_machine(machine_id)


@pytest.fixture(scope="module")
def run_on_server(server):
    tools = harness(Queuety(), url=server.url, namespace="listing-model")
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(tools) as h:
        h.app.action(queue="actions")(scripted)
        yield lambda *example: portal.call(play, h, *example)


@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    graph=graphs(),
    crowded=st.booleans(),
    first=OBJECTS,
    moves=st.lists(st.tuples(st.integers(0, 5), MOVES), min_size=12, max_size=24),
)
def test_listings_are_those_of_the_reference_model(
    run_on_server, server, graph, crowded, first, moves
):
    run_on_server(graph, crowded, first, moves)
    for index in server.client.keys("listing-model:*:index"):
        assert server.client.zrangebylex(index, "[=", "(>") == []
