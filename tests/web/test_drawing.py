"""The pure parts of the debugger: layout, the path taken, differences and coloured JSON."""

import html
import random
import re
from collections import Counter
from itertools import combinations, permutations

import msgspec
import pytest

from queuety_async import Queuety, when
from queuety_async.web import diagram, formats
from queuety_async.web.difference import Change, changes
from queuety_async.web.journey import Journey, follow
from queuety_async.web.layout import Box, Link, Size, arrange


def holds(outer, inner):
    return (
        outer.left <= inner.left <= outer.left + outer.width - inner.width
        and outer.top <= inner.top <= outer.top + outer.height - inner.height
    )


def are_apart(a, b):
    beside = a.left + a.width < b.left or b.left + b.width < a.left
    return beside or a.top + a.height < b.top or b.top + b.height < a.top


@pytest.mark.parametrize("seed", range(120))
def test_in_a_random_graph_boxes_are_apart_or_nested_and_arrows_meet_their_ends(seed):
    chance = random.Random(seed)
    nodes = [Size(chance.randint(90, 280), chance.choice((34, 64))) for _ in range(seed % 12 + 1)]
    parents = {n: chance.randrange(n) for n in range(1, len(nodes)) if chance.random() < seed / 150}
    pairs = list(permutations(range(len(nodes)), 2))
    chosen = chance.sample(pairs, min(len(pairs), chance.randint(0, 20)))
    links = [Link(a, b, Size(chance.randint(20, 200), 15)) for a, b in chosen]
    placed = arrange(nodes, links, 0, parents)
    whole = Box(0, 0, *placed.size)
    for (a, one), (b, other) in combinations(enumerate(placed.nodes), 2):
        assert parents.get(a) != parents.get(b) or are_apart(one, other)
    for number, box in enumerate(placed.nodes):
        assert holds(placed.nodes[parents[number]] if number in parents else whole, box)
    leaves = [box for number, box in enumerate(placed.nodes) if number not in parents.values()]
    assert all(are_apart(a, b) for a, b in combinations(leaves + placed.labels, 2))
    for link, path, label in zip(links, placed.paths, placed.labels, strict=True):
        assert holds(whole, label)
        numbers = [float(each) for each in re.findall(r"[\d.]+", path)]
        for (x, y), node in ((numbers[:2], link.source), (numbers[-3::2], link.target)):
            box = placed.nodes[node]
            assert box.left < x < box.left + box.width
            assert min(abs(y - box.top), abs(y - box.top - box.height)) < 8


def test_a_graph_is_drawn_the_same_way_every_time():
    pairs = random.Random(1).sample(list(permutations(range(9), 2)), 16)
    nodes, links = [Size(90, 34)] * 9, [Link(a, b, Size(40, 15)) for a, b in pairs]
    assert arrange(nodes, links, 0, {}) == arrange(nodes, links, 0, {})


def test_a_state_that_nothing_leads_to_is_drawn_just_above_its_target():
    links = [Link(a, b, Size(40, 15)) for a, b in ((0, 1), (1, 2), (2, 3), (4, 3))]
    placed = arrange([Size(90, 34)] * 5, links, 0, {})
    assert placed.nodes[4].top == placed.nodes[2].top


def test_an_event_that_every_state_takes_is_drawn_once():
    builder = Queuety().machine("door").on_any("smash", "gone", when.payload("force") > 3)
    builder = builder.state("shut").on("open", "ajar").state("ajar").on("close", "shut")
    definition = builder.state("gone", "failed").build()
    journey = Journey(["gone"], moves=Counter([("shut", "ajar"), ("ajar", "gone")]))
    picture, taken = diagram.draw(definition, journey)
    assert {a.move for a in picture.arrows} == {("shut", "ajar"), ("ajar", "shut"), ("", "gone")}
    assert set(taken) == {("shut", "ajar"), ("", "gone")}


async def test_a_workflows_jump_is_added_to_its_diagram(app):
    async def skip(state):
        return {"_next_step": "last"}

    async def rest(state):
        return {}

    builder = app.workflow("w").then(skip, "first").then(rest, "middle").then(rest, "last")
    run_id = await builder.dispatch()
    async with app.worker():
        await app.workflow_wait(run_id, timeout=20)
    definition = await app.workflow_definition(run_id)
    journey = follow(await app.workflow_timeline(run_id), definition)
    picture, taken = diagram.draw(definition, journey)
    assert set(taken) == {("first", "last"), ("last", "completed")}
    assert [arrow.lines for arrow in picture.arrows if arrow.move == ("first", "last")] == [
        ["jump"]
    ]


def test_a_huge_graph_is_drawn_around_the_current_state():
    builder = Queuety().machine("ring")
    for number in range(1000):
        builder = builder.state(f"s{number}").on("next", f"s{(number + 1) % 1000}")
    picture, _ = diagram.draw(builder.build(), Journey(["s500"]))
    assert picture.is_part
    assert [node.name for node in picture.nodes] == [f"s{number}" for number in range(400, 601)]


def test_changes_are_found_by_path():
    before = {"same": 1, "flag": 1, "gone": None, "log": [1], "deep": {"a": 1, "b": 2}}
    after = {"same": 1, "flag": True, "log": [1, 2], "deep": {"b": 3, "a": 1}, "new": None}
    assert list(changes(before, after)) == [
        Change("changed", "flag", 1, True),
        Change("removed", "gone"),
        Change("added", "log[1]", after=2),
        Change("changed", "deep.b", 2, 3),
        Change("added", "new"),
    ]


def test_coloured_json_reads_back_as_the_value():
    value = {'<b>"k":': ["</span>\\", '": x', -1.5e30, 2**80, True, None, {}, "é&amp;"]}
    text = html.unescape(re.sub(r'<span class="\w+">|</span>', "", formats.json(value, None)))
    assert msgspec.json.decode(text) == value
    assert "<b>" not in formats.json(value, None)
    assert "more characters" in formats.json("<" * 100, longest=10)
