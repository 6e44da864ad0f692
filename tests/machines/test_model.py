"""Random graphs and orders of events, on a real server and on the reference model alike."""

import uuid

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from queuety_async import REMOVE, EventRejected, Permanent, Queuety, WrongStatus, append, when
from queuety_async.testing import harness
from tests.machines.reference import MOST_VISITS, Edge, Graph, Letter, Model, Node, Script
from tests.machines.support import events

EVENTS = st.sampled_from("xyz")
KEYS = st.sampled_from("ab")
VALUES = st.sampled_from([1, 2, None])
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=2)
TICK = 3600
# The real clock runs on too. Moving a little past a tick makes a deadline on that tick due.
SLACK = 20


def maybe(strategy, odds=2):
    return st.integers(1, odds).flatmap(lambda roll: strategy if roll == odds else st.none())


@st.composite
def edge_lists(draw, targets, most):
    edge = st.builds(
        Edge,
        event=EVENTS,
        target=st.one_of(targets, targets, st.none()),
        guard=maybe(st.tuples(st.sampled_from(["payload", "state"]), KEYS, VALUES), 3),
        in_python=st.booleans(),
        interrupt=st.sampled_from([False, False, True]),
        overwrite=st.sampled_from([(), ("a",)]),
        append_to=maybe(st.just("log"), 4),
        merge=st.sampled_from([True, True, False, ("b",)]),
        require_visit=st.sampled_from([False] * 9 + [True]),
    )
    reachable = []
    for each in draw(st.lists(edge, min_size=most // 2, max_size=most)):
        if all(other.guard or other.event != each.event for other in reachable):
            reachable.append(each)
    return tuple(reachable)


@st.composite
def graphs(draw):
    names = [f"s{n}" for n in range(draw(st.integers(2, 4)))]
    targets = st.sampled_from([*names * 4, "done", "lost"])
    edges = {name: draw(edge_lists(targets, 4)) for name in names}
    anywhere = draw(edge_lists(targets, 1))
    taken = sorted({each.event for some in edges.values() for each in some})
    deferred = st.lists(st.sampled_from(taken), max_size=1).map(tuple)
    updates = st.fixed_dictionaries(
        {}, optional={"a": VALUES | st.just("remove"), "log": st.sampled_from(["append", "remove"])}
    )
    nodes = {}
    for number, name in enumerate(names):
        emitted = maybe(st.sampled_from([each.event for each in edges[name]] * 4 + ["x"]))
        script = st.builds(Script, updates, emitted, st.sampled_from([False] * 7 + [True]))
        action = draw(maybe(script))
        timer = draw(maybe(st.tuples(st.integers(1, 3), targets), 3))
        # Errors lead only forwards, so that a cycle of them ends.
        on_error = action and draw(maybe(st.sampled_from([*names[number + 1 :], "lost"])))
        nodes[name] = Node(None, action, edges[name], draw(deferred), timer, on_error)
    nodes |= {"done": Node("completed"), "lost": Node("failed")}
    return Graph(nodes, anywhere, draw(maybe(deferred, 3)) or ())


SENDS = st.tuples(
    st.just("send"),
    EVENTS,
    OBJECTS,
    maybe(st.sampled_from(["e1", "e2"]), 3),
    maybe(st.sampled_from([0, 0, 1]), 4),
)
STEPS = st.sampled_from(
    [SENDS] * 24
    + [st.tuples(st.just("advance"), st.integers(0, 2))] * 10
    + [st.just(("control", call)) for call in ["pause"] * 2 + ["resume"] * 4 + ["retry"] * 2]
    + [st.just(("control", "cancel")) | st.just(("control", "resume"))]
).flatmap(lambda step: step)


def scripted(ctx, payload):
    if payload["fails"]:
        raise Permanent
    words = {"append": append(ctx.visit), "remove": REMOVE}
    updates = {key: words.get(value, value) for key, value in payload["updates"].items()}
    event = payload["event"] if ctx.visit < MOST_VISITS else None
    return updates | {"_event": event, "_event_payload": {"a": 1}}


def has_value(state, event_payload, payload):
    source, key, value = payload["guard"]
    return (event_payload if source == "payload" else state).get(key) == value


def declare(method, edge):
    options = {
        "interrupt": edge.interrupt,
        "overwrite": edge.overwrite,
        "append_to": edge.append_to,
        "merge": None if edge.append_to else edge.merge,
        "require_visit": edge.require_visit,
    }
    if edge.guard and edge.in_python:
        options |= {"guard": has_value, "guard_payload": {"guard": edge.guard}}
    elif edge.guard:
        source, key, value = edge.guard
        options["guard"] = getattr(when, source)(key) == value
    return method(edge.event, edge.target, **options)


def to_builder(app, graph):
    builder = app.machine(f"random-{uuid.uuid4().hex}").defer(*graph.defer)
    for edge in graph.anywhere:
        builder = declare(builder.on_any, edge)
    for name, node in graph.nodes.items():
        builder = builder.state(name, node.terminal)
        for edge in node.edges:
            builder = declare(builder.on, edge)
        if node.action:
            builder = builder.action(scripted, node.action)
        if node.defer:
            builder = builder.defer(*node.defer)
        if node.timer:
            builder = builder.after(node.timer[0] * TICK, node.timer[1])
        if node.on_error:
            builder = builder.on_error(node.on_error)
    # A chart that does not nest must do just what a flat machine does.
    return builder.state("unreached").always("unreached") if len(graph.nodes) % 2 else builder


async def take_step(h, machine_id, model, step):
    match step:
        case "call", disturb:
            await disturb(h, machine_id, model)
        case "send", event, payload, event_id, visits_ago:
            if_visit = None if visits_ago is None else max(1, model.visit - visits_ago)
            options = {"event_id": event_id, "if_visit": if_visit}
            try:
                told = (await h.app.machine_event(machine_id, event, payload, **options)).outcome
            except EventRejected as refusal:
                told = refusal.reason
            assert told == model.send(Letter(event, payload, **options))
        case "advance", ticks:
            await h.app.resume_queue("actions")
            await h.advance(ticks * (TICK + SLACK))
            await h.app.pause_queue("actions")
            model.advance(ticks)
        case "control", call:
            try:
                await getattr(h.app, f"{call}_machine")(machine_id)
                allowed = True
            except WrongStatus:
                allowed = False
            assert allowed == model.control(call)
    # With the actions' queue paused, this only gives the verdicts that queued events wait for.
    await h.drain()


async def compare_histories(app, machine_id, model):
    changes, expected = list(model.changes), None
    for event in await events(app, machine_id):
        if event.event in ("machine_started", "transitioned", "action_completed"):
            kind, expected = changes.pop(0)
            assert event.event == kind
        assert event.state_after == expected
        assert await app.machine_state_at(machine_id, event.id) == expected
    assert changes == []
    await compare_undelivered(app, machine_id, model)


async def compare_undelivered(app, machine_id, model):
    kept = [each for each in await app.undelivered_events(1000) if each.machine_id == machine_id]
    assert [(each.event, each.payload, each.reason) for each in kept[::-1]] == model.undelivered


async def play(h, graph, state, steps):
    await h.app.pause_queue("actions")
    machine_id = await to_builder(h.app, graph).dispatch(state)
    model = Model(graph, dict(state))
    try:
        for step in steps:
            print(f"{step} in {model.state}, {model.status}, paused: {model.paused}")
            await take_step(h, machine_id, model, step)
            real = await h.app.machine_status(machine_id)
            assert (real.current_state, real.visit, real.state) == (
                model.state,
                model.visit,
                model.data,
            )
            assert real.status == ("paused" if model.paused else model.status)
        await compare_histories(h.app, machine_id, model)
    finally:
        await h.app.delete_machine(machine_id)


@pytest.fixture(scope="module")
def run_on_server(server):
    tools = harness(Queuety(), url=server.url)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(tools) as h:
        h.app.action(queue="actions")(scripted)
        yield lambda *example: portal.call(play, h, *example)


@settings(
    max_examples=90,
    derandomize=True,
    database=None,
    deadline=None,
    # Shrinking takes minutes against a server.
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(graph=graphs(), state=OBJECTS, steps=st.lists(STEPS, min_size=12, max_size=30))
def test_a_machine_does_what_the_reference_model_does(run_on_server, graph, state, steps):
    run_on_server(graph, state, steps)
