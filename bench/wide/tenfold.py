"""Do each of `sized_work`'s cases at a size and at ten times that, and compare the times."""

from bench.meter import Meter, redis_server
from bench.wide.sized_work import CASES
from queuety_async import Queuety


async def _timed(case, size):
    with redis_server() as server:
        app = Queuety(server.url)
        work = case(app, size)
        async with app.worker():
            await anext(work)
            with Meter(server) as meter:
                await anext(work, None)
    return meter


async def tenfold(run):
    """Whatever can grow, at a size and at ten times that size."""
    for case, full in CASES.items():
        size = run.size(full // 10, least=2)
        small, large = await _timed(case, size), await _timed(case, 10 * size)
        figures = {
            "ms at a tenth": small.seconds * 1000,
            "ms": large.seconds * 1000,
            "times as long": large.seconds / small.seconds,
            "longest call ms": large.longest_ms,
        }
        run.record("tenfold", case.__doc__.format(f"{10 * size:,}"), figures)
