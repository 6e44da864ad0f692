"""What an event costs Redis in a chart, beside a flat machine."""

import statistics

from bench.load import expect, in_flight
from bench.meter import Meter
from bench.wide.app import app
from bench.wide.stage import no_worker

REGIONS, ROUNDS = 4, 5


def _ring(builder, region, size, parent=None):
    names = [f"r{region}.{number}" for number in range(size)]
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        builder = builder.state(name, parent=parent).on(f"move{region}", following)
    return builder


def flat():
    return _ring(app.machine("flat"), 0, 2)


def chart(leaves):
    """Its leaves are at depth 5, and an event moves one region."""
    builder = app.machine(f"chart-{leaves}").state("top", parallel=True).on("cancel", "over")
    for region in range(REGIONS):
        parent = "top"
        for level in "abc":
            builder, parent = builder.state(f"{level}{region}", parent=parent), f"{level}{region}"
        builder = _ring(builder, region, leaves // REGIONS, parent)
    return builder.state("over", "cancelled")


async def charts(run):
    """An event in a flat machine, and in charts of depth 5 with 4 regions."""
    builders = {"flat": flat(), "22 states": chart(8), "2,014 states": chart(2000)}
    sizes = {
        "Redis µs, 100 callers": (run.size(5000, 100), 100),
        "Redis µs, one": (run.size(500), 1),
    }
    async with no_worker() as server:
        ids = {
            name: await in_flight(lambda _, it=builder: it.dispatch(), range(100))
            for name, builder in builders.items()
        }
        costs = {name: {column: [] for column in sizes} for name in builders}
        for name in [*builders] * ROUNDS:

            def send(number, own=ids[name]):
                return app.machine_event(own[number % len(own)], "move0")

            for column, (count, callers) in sizes.items():
                with Meter(server) as meter:
                    receipts = await in_flight(send, range(count), callers)
                expect("outcomes", {each.outcome for each in receipts}, {"applied"})
                costs[name][column].append(meter.cpu_each(count)["Redis µs"])
        for name, columns in costs.items():
            run.record("charts", name, {c: statistics.median(v) for c, v in columns.items()})
