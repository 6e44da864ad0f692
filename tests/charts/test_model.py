"""Random charts, with actions, timers and kills, on a real server and on the reference alike."""

import asyncio
import os
import random
import signal

import pytest

from queuety_async import EventRejected, Permanent, append, when
from tests.charts.reference import Model, Node, Transition
from tests.machines.support import events
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*never taken")

TICK = 3600
QUEUES = [f"q{number}" for number in range(5)]
SEEDS = int(os.environ.get("QUEUETY_CHART_SEEDS", 2))


def grow(rng, parent, names, depth):
    for _ in range(rng.randint(2, 3)):
        nests = depth < 4 and len(names) < 14 and rng.random() < (0.9, 0.7, 0.4, 0.3)[depth]
        may_be_final = parent.kind == "state" and parent.parent and parent.children
        kind = "final" if may_be_final and not nests and rng.random() < 0.4 else "state"
        kind = "parallel" if nests and parent.kind != "parallel" and rng.random() < 0.6 else kind
        names.append(f"s{len(names)}")
        parent.children.append(Node(names[-1], kind, parent))
        if nests:
            grow(rng, parent.children[-1], names, depth + 1)
    if parent.parent and rng.random() < 0.4:
        parent.histories.append(Node(f"h{parent.name}", rng.choice(["shallow", "deep"]), parent))


def some_targets(rng, within, histories=True):
    """One state, perhaps with another in a region beside it."""
    inside = within.subtree[1:]
    first = rng.choice(inside + [h for s in inside for h in s.histories if histories] * 2)
    forks = [
        s for s in (first.parent, *first.ancestors) if s.kind == "parallel" and within.holds(s)
    ]
    if forks and first.kind not in ("shallow", "deep") and rng.random() < 0.3:
        region = rng.choice([r for r in forks[0].children if not r.holds(first)])
        return [first, rng.choice(region.subtree)]
    return [first]


def can_be_done(node):
    if node.kind == "parallel":
        return all(map(can_be_done, node.children))
    return any(child.kind == "final" for child in node.children)


def random_chart(rng):
    root = Node("", "state", None)
    grow(rng, root, [], 0)
    states, queues = root.subtree[1:], list(QUEUES)

    def transition(node, event, may_stay=False, **options):
        near = node.parent if rng.random() < 0.6 else root
        targets = [] if may_stay and rng.random() < 0.15 else some_targets(rng, near)
        return Transition(node, event, targets, in_python=rng.random() < 0.5, **options)

    for node in (each for each in states if each.kind != "final"):
        for _ in range(rng.randint(1, 3) if not node.children else rng.randint(0, 1)):
            guard = rng.choice([None, None, ("payload", 1), ("in", rng.choice(states))])
            options = {"interrupt": rng.random() < 0.15, "logs": rng.random() < 0.3, "guard": guard}
            node.transitions.append(transition(node, rng.choice("xyz"), True, **options))
        if rng.random() < 0.1:
            guard = rng.choice([("payload", 2), ("in", rng.choice(states))])
            node.transitions.append(transition(node, None, guard=guard))
        if queues and rng.random() < 0.3:
            node.queue = queues.pop()
        if rng.random() < 0.2:
            node.timer = rng.randint(1, 2) * TICK, transition(node, "timeout")
        if can_be_done(node) and rng.random() < 0.7:
            node.on_done = transition(node, "done")
        if node.children and rng.random() < 0.3:
            node.initial = rng.choice([some_targets(rng, node), node.histories[:1]])
        for history in node.histories:
            history.initial = rng.choice([[], some_targets(rng, node, histories=False)])
    for node in states:
        if any(each.queue for each in node.subtree) and rng.random() < 0.6:
            node.on_error = transition(node, "error")
    return root


def has_k(event_payload, payload):
    return event_payload.get("k") == payload["k"]


def has_2(event_payload):
    return event_payload.get("k") == 2


def log_source(payload):
    return {"log": append(payload["source"])}


def names(nodes):
    return [node.name for node in nodes] or None


def declare(builder, each):
    kind, value = each.guard or (None, None)
    guard = when.in_state(value.name) if kind == "in" else kind and when.payload("k") == value
    if kind == "payload" and each.in_python:
        guard = has_k if each.event else has_2
    if each.event is None:
        return builder.always(names(each.targets), guard)
    options = {"interrupt": each.interrupt, "update": log_source if each.logs else None}
    about = {"k": value if kind == "payload" else None, "source": each.source.name}
    return builder.on(each.event, names(each.targets), guard, guard_payload=about, **options)


def to_builder(app, name, root, actions):
    builder = app.machine(name)
    for node in (each for state in root.subtree[1:] for each in (state, *state.histories)):
        builder = builder.state(
            node.name,
            parent=node.parent.name or None,
            parallel=node.kind == "parallel",
            final=node.kind == "final",
            history=node.kind if node.kind in ("shallow", "deep") else None,
            initial=names(node.initial),
        )
        for each in node.transitions:
            builder = declare(builder, each)
        builder = builder.action(actions[node.queue]) if node.queue else builder
        builder = builder.on_done(names(node.on_done.targets)) if node.on_done else builder
        builder = builder.on_error(names(node.on_error.targets)) if node.on_error else builder
        if node.timer:
            builder = builder.after(node.timer[0], names(node.timer[1].targets))
    # Without this, one that happens not to nest would be a flat machine.
    return builder.state("unreached").always("unreached")


class Table:
    """Each action has a paused queue of its own, so that the test says which one ends, and how."""

    def __init__(self, h, namespace, spawn):
        self.h, self.app, self.namespace, self.spawn = h, h.app, namespace, spawn
        self.actions = {q: h.app.action(name=q, queue=q)(self._action()) for q in QUEUES}
        self.result = []

    def _action(self):
        async def act(ctx):
            await self.app.pause_queue(ctx.queue)
            event = self.result.pop()
            if event == "fail":
                raise Permanent
            return event and {"_event": event, "_event_payload": {"k": 1}}

        return act

    async def finish(self, state, event):
        async def has_run():
            await self.h.drain()
            return not self.result

        self.result.append(event)
        await self.app.resume_queue(state.queue)
        await eventually(has_run)

    async def kill(self, state):
        await self.app.resume_queue(state.queue)
        worker = self.spawn("-m", "tests.charts.doomed_worker", self.namespace, state.queue)
        assert await asyncio.to_thread(worker.wait, 60) == -signal.SIGKILL

    async def step(self, rng, run, model):
        roll = rng.random()
        if model.busy and roll < 0.35:
            state = rng.choice(model.busy)
            own = [each.event for each in state.transitions if each.event]
            event = rng.choice([*own * 4, "x", None, None, "fail"])
            await self.finish(state, event)
            model.finish(state, event)
        elif roll < 0.45:
            # The real clock runs on too, so a little more makes a deadline on that tick due.
            await self.h.advance(TICK + 20)
            model.advance(TICK + 20)
        else:
            event, payload = rng.choice("xyz"), {"k": rng.choice([0, 1, 1, 2])}
            visit = max(1, model.visit - rng.randint(0, 3)) if roll > 0.85 else None
            try:
                told = (await run.send(event, payload, if_visit=visit)).outcome
            except EventRejected as refusal:
                told = refusal.reason
            before = (event, payload, visit, model.leaves, list(model.busy))
            expected = model.send(event, payload, visit)
            # A sender gives only so many verdicts, and leaves an endless loop to a worker.
            assert told == expected or (model.failed and told == "queued"), before
        await self.h.drain()

    async def compare(self, rng, run, model):
        status = await run.status()
        assert (status.active_states, status.visit) == (names(model.leaves), model.visit)
        assert (status.status, status.state.get("log", [])) == (model.status, model.log)
        state = rng.choice(model.order[1:])
        listed = await self.app.list_runs(name=status.name, state=state.name)
        assert [row.id for row in listed] == [run.id] * (state in model.visits)

    async def compare_histories(self, run, model):
        moves = [each.output for each in await events(self.app, run.id, "transitioned")]
        assert [(m["from"], m["exited"], m["entered"]) for m in moves] == model.moves
        if not model.failed:
            copy = self.app.get_run(await run.fork())
            await self.h.drain()
            status = await copy.status()
            assert (status.active_states, status.status) == (names(model.leaves), model.status)
            await copy.delete()

    async def play(self, seed, kills, state=None):
        rng = random.Random(seed)
        root = random_chart(rng)
        builder = to_builder(self.app, f"chart-{seed}", root, self.actions)
        print(seed, builder.to_mermaid())
        run, model = self.app.get_run(await builder.dispatch(state)), Model(root)
        await self.h.drain()
        for _ in range(25):
            await self.compare(rng, run, model)
            if model.failed:
                break
            if kills and len(model.busy) > 1:
                await self.kill(victim := rng.choice(model.busy))
                await self.compare(rng, run, model)
                await self.finish(victim, None)
                model.finish(victim, None)
                kills -= 1
            elif rng.random() < 0.05:
                bundle = await run.export()
                await run.delete()
                run = self.app.get_run(await self.h.load(bundle))
            await self.step(rng, run, model) if not model.failed else None
        await self.compare_histories(run, model)
        await run.delete()
        return kills


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_chart_does_what_the_w3c_algorithm_does(h, namespace, spawn, seed):
    table, kills = Table(h, namespace, spawn), 2
    for queue in QUEUES:
        await h.app.pause_queue(queue)
    for number in range(30):
        kills = await table.play(100 * seed + number, kills)
    assert kills == 0
