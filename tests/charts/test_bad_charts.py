import pytest

from queuety_async import DefinitionError, Queuety, when
from tests.machines.support import noop


def regions(m):
    return m.state("p", parallel=True).state("a", parent="p").state("b", parent="p")


def nested(m, depth):
    m = m.state("s0")
    for level in range(1, depth):
        m = m.state(f"s{level}", parent=f"s{level - 1}")
    return m


def wide(m, width):
    m = m.state("p", parallel=True)
    for number in range(width):
        m = m.state(f"r{number}", parent="p")
    return m


BAD = {
    "parent of 'b' is 'actve'.*'active'": lambda m: m.state("active").state("b", parent="actve"),
    "cycle: 'a' in 'b' in 'a'": lambda m: m.state("a", parent="b").state("b", parent="a"),
    "cycle: 'a' in 'a'": lambda m: m.state("top").state("a", parent="a"),
    "'s16' is more than 16 deep": lambda m: nested(m, 17),
    "'p' can have 65 leaves": lambda m: wide(m, 65),
    "'x' leads to 'a' and 'c', which are not in": lambda m: (
        regions(m).state("c").on("x", ["a", "c"])
    ),
    "leads to 'p' and 'a'": lambda m: regions(m).after(1, ["p", "a"]),
    "leads to 'a' and 'b'": lambda m: m.state("a").state("b").on("x", ["a", "b"]),
    "initial states are 'a' and 'c'": lambda m: regions(m).state("c").initial(["a", "c"]),
    "'p' has on_done but is never done": lambda m: (
        m.state("p", parallel=True)
        .on_done("p")
        .state("a", parent="p")
        .state("over", parent="a", final=True)
        .state("b", parent="p")
    ),
    "'a' has on_done but": lambda m: m.state("a").on_done("a"),
    "'p' is parallel but has no regions": lambda m: m.state("p", parallel=True),
    "'h' is a history state. Give it": lambda m: m.state("a").state("h", history="deep"),
    "'h' has nothing to remember": lambda m: m.state("a").state("h", parent="a", history="deep"),
    "'shallow' or 'deep'": lambda m: m.state("a").state("h", parent="a", history=True),
    "'h' is a history state, so": lambda m: (
        regions(m).state("h", parent="p", history="deep").on("x", "a")
    ),
    "'f' is final, so it takes no .action": lambda m: (
        regions(m).state("f", parent="a", final=True).action(noop)
    ),
    "'f' is a region of 'p'": lambda m: regions(m).state("f", parent="p", final=True),
    "'t' ends the machine": lambda m: regions(m).state("t", "completed", parent="a"),
    "which is terminal and holds no": lambda m: m.state("t", "failed").state("a", parent="t"),
    "only one of": lambda m: m.state("a", parallel=True, final=True),
    "initial= of 'c' is 'a', which is not inside": lambda m: regions(m).state("c", initial="a"),
    "initial= is 'z'": lambda m: m.state("a", initial="z"),
    "in_state.. names 'pad'.*'paid'": lambda m: m.state("paid").on(
        "x", None, ~when.in_state("pad")
    ),
    "on_exit.. takes a job": lambda m: m.state("a").on_exit(noop),
    "enqueue= takes a job": lambda m: m.state("a").on("x", None, enqueue=noop),
    "target of always": lambda m: m.state("a").always(None),
    "target state": lambda m: m.state("a").on("x", []),
}


@pytest.mark.filterwarnings("ignore:a builder of .* was discarded")
@pytest.mark.parametrize("message", BAD)
def test_a_bad_chart_is_refused_with_its_cause(message):
    with pytest.raises(DefinitionError, match=message):
        BAD[message](Queuety().machine("m")).build()


async def test_a_chart_at_the_limits_runs(app):
    for builder, leaves in (
        (nested(app.machine("deep"), 16), 1),
        (wide(app.machine("wide"), 64), 64),
    ):
        assert len((await app.machine_status(await builder.dispatch())).active_states) == leaves
