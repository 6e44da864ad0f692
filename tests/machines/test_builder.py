import re
from datetime import timedelta

import pytest

from queuety_async import DefinitionError, Priority, Queuety, when
from tests.machines.support import noop


def always():
    return True


def misspelt(stat):
    return None


def takes_item(item):
    return None


class NeedsArguments:
    def __init__(self, client): ...

    def handle(self): ...


class NoMethod:
    pass


class BadConfig:
    def handle(self): ...

    def config(self):
        return {"concurency_group": "llm"}


BAD_GRAPHS = {
    "no states": lambda m: m,
    "'a' is declared twice": lambda m: m.state("a").state("a"),
    "state 'a', 'go' leads to 'revew'.*Did you mean 'review'": lambda m: (
        m.state("a").on("go", "revew").state("review")
    ),
    "initial state is 'strat'.*Did you mean 'start'": lambda m: m.initial("strat").state("start"),
    "after\\(\\) leads to 'b'": lambda m: m.state("a").after(1, "b"),
    "on_error leads to 'b'": lambda m: m.state("a").action(noop).on_error("b"),
    "every state, 'x' leads to 'b'": lambda m: m.on_any("x", "b").state("a"),
    "terminal, so it takes no .action": lambda m: m.state("a", "completed").action(noop),
    "terminal, so it takes no .on": lambda m: m.state("a", "failed").on("x", "a"),
    "must be completed, failed or cancelled": lambda m: m.state("a", "paused"),
    "two actions": lambda m: m.state("a").action(noop).action(noop),
    "call .state\\(\\) first": lambda m: m.on("x", "a").state("a"),
    "defers 'aprove'.*Did you mean 'approve'": lambda m: (
        m.state("a").defer("aprove").on("approve", "a")
    ),
    "on_error but no action": lambda m: m.state("a").on_error("a"),
    "would do nothing": lambda m: m.state("a").after(1, None),
    "must be from 0 s": lambda m: m.state("a").after(-1, "a"),
    "enqueue= takes a job": lambda m: m.state("a").after(1, None, enqueue=noop),
    "non-empty string": lambda m: m.state(""),
    "the limit is 200": lambda m: m.state("a" * 201),
    "control character": lambda m: m.state("a\nb"),
    "max_attempts must be a whole number": lambda m: m.max_attempts(0),
    "priority must be one of": lambda m: m.with_priority("soon"),
    "has no name": lambda m: m.state("a").action(lambda: None),
    "not the name": lambda m: m.state("a").action("package.module.handler"),
    "parameter 'stat'.*Did you mean 'state'": lambda m: m.state("a").action(misspelt),
    "takes 'item'": lambda m: m.state("a").action(takes_item),
    "built with no arguments": lambda m: m.state("a").action(NeedsArguments),
    "`handle` method": lambda m: m.state("a").action(NoMethod),
    "concurency_group.*concurrency_group": lambda m: m.state("a").action(BadConfig),
    "payload cannot be stored": lambda m: m.state("a").action(noop, {"x": object()}),
    "schema= takes a struct": lambda m: m.state("a").on("x", "a", schema=int),
    "start with _": lambda m: m.state("a").on("x", "a", append_to="_log"),
    "not a comparison": lambda m: m.state("a").on("x", "a", when.payload("ok")),
    "no truth value": lambda m: m.state("a").on("x", "a", 1 < when.state("n") < 3),
    "in parentheses": lambda m: m.state("a").on("x", "a", when.state("a") == 1 & when.state("b")),
    "needs a number": lambda m: m.state("a").on("x", "a", when.state("n") < "3"),
    "Use a Python guard": lambda m: m.state("a").on("x", "a", when.state("n") == [1]),
}


@pytest.mark.filterwarnings("ignore:a builder of .* was discarded")
@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_cause(message):
    with pytest.raises(DefinitionError, match=message):
        BAD_GRAPHS[message](Queuety().machine("m")).build()


def test_a_transition_that_is_never_taken_gives_a_warning():
    with pytest.warns(RuntimeWarning, match="never taken"):
        Queuety().machine("m").state("a").on("x", "a").on("x", "a", always).build()


async def test_dispatching_a_bad_graph_starts_nothing(app):
    with pytest.raises(DefinitionError):
        await app.machine("m").state("a").on("go", "nowhere").dispatch()
    assert await app.list_machines() == []


def test_each_call_leaves_its_builder_as_it_was():
    base = Queuety().machine("m").state("a")
    left, right = base.on("left", "a"), base.on("right", "a")
    taken = [each.build().events_by_state["a"] for each in (base, left, right)]
    assert taken == [(), ("left",), ("right",)]


def test_the_hash_follows_the_graph_and_nothing_else():
    def digest(version="1", seconds=60, key="k"):
        builder = Queuety().machine("m").version(version).idempotency_key(key)
        return builder.state("a").action(noop).after(seconds, "a").build().hash

    assert re.fullmatch("[0-9a-f]{64}", digest())
    assert digest() == digest(seconds=timedelta(minutes=1)) == digest(key="other")
    assert len({digest(), digest(version="2"), digest(seconds=61)}) == 3


def test_a_handlers_own_config_goes_before_the_builders():
    app = Queuety()

    @app.action(name="plan.v2", queue="llm", max_attempts=7)
    def plan(): ...

    builder = app.machine("m").on_queue("sessions").with_priority(Priority.HIGH).max_attempts(2)
    states = builder.state("a").action(plan).state("b").action(noop).build().states
    actions = [state.action for state in states]
    assert [(a.handler, a.queue, a.priority, a.max_attempts) for a in actions] == [
        ("plan.v2", "llm", Priority.HIGH, 7),
        ("noop", "sessions", Priority.HIGH, 2),
    ]


def test_two_handlers_cannot_share_a_name():
    def make():
        def step(): ...

        return step

    with pytest.raises(DefinitionError, match=r"two different things.*@app\.action\(name="):
        Queuety().machine("m").state("a").action(make()).state("b").action(make())


def test_a_lambda_is_fine_once_it_is_named():
    app = Queuety()
    positive = app.guard(name="positive")(lambda event_payload: event_payload["n"] > 0)
    definition = app.machine("m").state("a").on("x", "a", positive).build()
    assert definition.states[0].transitions[0].guard == "positive"


def test_register_checks_a_builder_and_lists_it_by_name():
    app = Queuety()
    good = app.register(app.machine("good").state("a"))
    with pytest.raises(DefinitionError):
        app.register(app.machine("bad"))
    assert dict(app.registered) == {"good": good}


def test_the_diagram_shows_every_way_out_of_a_state():
    builder = Queuety().machine("m").on_any("stop", "over", interrupt=True)
    builder = builder.state("work").action(noop).on("done", "over", always).on("note", None)
    diagram = builder.after(90, "over").on_error("work").state("over", "completed").to_mermaid()
    assert [line.strip() for line in diagram.splitlines()] == [
        "stateDiagram-v2",
        'state "work / noop" as s0',
        'state "over" as s1',
        "[*] --> s0",
        "s0 --> s1: done #91;always#93;",
        "s0 --> s0: note",
        "s0 --> s1: stop (interrupt)",
        "s0 --> s1: after 90 s",
        "s0 --> s0: error",
        "s1 --> [*]",
    ]


def test_names_stay_text_in_the_diagram():
    name = '"; <b>x</b> --> %%{y}'
    diagram = Queuety().machine("m").state(name).on(name, name).to_mermaid()
    assert not set("<{%") & set(diagram)
    assert (diagram.count('"'), diagram.count("-->")) == (2, 2)
