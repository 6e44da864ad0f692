"""The comparison's sessions and jobs again, with one thing changed at a time."""

from typing import NamedTuple

from bench import trials
from tests.support.servers import RedisServer


class Variant(NamedTuple):
    """`share` is its part of the usual count."""

    options: dict = {}  # noqa: RUF012
    settings: dict = {}  # noqa: RUF012
    share: float = 1


FOR_BOTH = {
    "as in the comparison": Variant(),
    "sync handlers": Variant({"sync": True}, share=0.5),
    "16 shards": Variant({"shards": 16}),
    "append-only file, fsync each second": Variant(settings={"appendonly": "yes"}),
    "plain asyncio loop": Variant({"uvloop": False}),
}
FOR_SESSIONS = FOR_BOTH | {
    "Python guard": Variant({"python_guard": True}),
    "state of 100 B": Variant({"padding": 100}),
    "state of 100 KB": Variant({"padding": 100_000}, share=0.1),
    "state of 1.5 MB": Variant({"padding": 1_500_000}, share=0.008),
    "state of 15 MB": Variant({"padding": 15_000_000}, share=0.0008),
    "300 states": Variant({"states": 300}),
    "4 states, built for each dispatch": Variant({"inline": True}),
    "300 states, built for each dispatch": Variant({"inline": True, "states": 300}, share=0.06),
}
FOR_JOBS = FOR_BOTH | {"200 queues": Variant({"queues": 200})}


async def variants(run):
    """State sizes, big and inline definitions, sync handlers, shards, queues, AOF."""
    for name, variant in FOR_SESSIONS.items():
        with RedisServer(**variant.settings) as server:
            count = run.size(5000 * variant.share)
            figures = await trials.sessions(server, "queuety", count, variant.options)
        run.record("session variants", name, figures)
    for name, variant in FOR_JOBS.items():
        with RedisServer(**variant.settings) as server:
            count, options = run.size(20_000 * variant.share), variant.options
            figures = await trials.jobs(server, "queuety", count, options, drain_only=True)
        run.record("job variants", name, figures)
