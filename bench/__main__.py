"""The command: run the chosen parts, saving the results as each one ends."""

import asyncio
import logging
import sys
import time
import traceback
from pathlib import Path

import click
import structlog
import uvloop

from bench import comparison, report
from bench.results import Run
from bench.wide import (
    agents,
    archive,
    budgets,
    charts,
    chats,
    finding,
    four_ways,
    growth,
    interfaces,
    live,
    pages,
    startup,
    tenfold,
    variants,
    workflows,
)

COMPARISONS = [
    comparison.jobs,
    comparison.sync,
    comparison.ordered,
    comparison.sessions,
    comparison.alone,
    comparison.restate,
    comparison.far_jobs,
    comparison.far_sessions,
    comparison.timed,
    comparison.durable,
]
WIDE = [
    variants.variants,
    growth.stored,
    growth.age,
    growth.history,
    charts.charts,
    chats.chats,
    agents.agents,
    archive.archive,
    archive.crowd,
    finding.finding,
    tenfold.tenfold,
    live.slow,
    live.waiters,
    live.timers,
    live.chunks,
    budgets.bucket,
    budgets.parked,
    workflows.steps,
    workflows.for_each,
    interfaces.interfaces,
    four_ways.four_ways,
    interfaces.http,
    startup.imports,
    pages.pages,
    startup.startup,
]
PARTS = {part.__name__: part for part in COMPARISONS + WIDE}
GROUPS = {
    "peers": ["jobs", "sessions"],
    "targets": [*(part.__name__ for part in COMPARISONS), "history", "imports"],
    "real": [
        "sessions",
        "alone",
        "restate",
        "far_jobs",
        "far_sessions",
        "timed",
        "history",
        "imports",
    ],
    "wide": [part.__name__ for part in WIDE],
    "all": [*PARTS, "report"],
}
RESULTS = Path(__file__).with_name("results.json")
QUICK, PART_SECONDS = 0.01, 3600

LISTING = "\b\nParts:\n" + "\n".join(f"  {name:<14}{part.__doc__}" for name, part in PARTS.items())


async def _within_time(part, run):
    async with asyncio.timeout(PART_SECONDS * max(1, run.scale)):
        await part(run)


@click.command(epilog=LISTING)
@click.argument(
    "names", nargs=-1, type=click.Choice([*PARTS, *GROUPS, "report"]), metavar="[PART]..."
)
@click.option("--ours", is_flag=True, help="Leave out the peers, and keep their saved figures.")
@click.option("--scale", type=click.FloatRange(0, min_open=True), help="Multiply every size.")
@click.option("--rounds", type=click.IntRange(1), help="Rounds of a comparison.")
@click.option("--quick", is_flag=True, help=f"Short for --scale {QUICK} --rounds 1.")
@click.option("--results", type=click.Path(dir_okay=False, path_type=Path), help="File to add to.")
def main(names, ours, scale, rounds, quick, results):
    """Run the named parts, or all of them.

    "peers" is jobs and sessions; "targets" is every part with a target;
    "real" is those on sessions, slow links, long histories and importing;
    "wide" is every part that has no peer; "report" rewrites
    docs/benchmarks.md and its chart from the results. Results go to bench/results.json, unless
    the sizes are scaled; another file of results gets its report beside it.
    Peers are installed under ~/.cache/queuety-bench, or $QUEUETY_BENCH_ENVS.
    """
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    run = Run(scale or (QUICK if quick else 1), rounds or (1 if quick else None), ours)
    results = results or (RESULTS if run.scale == 1 else None)
    chosen = dict.fromkeys(part for name in names or ["all"] for part in GROUPS.get(name, [name]))
    failed = []
    for name in (name for name in chosen if name in PARTS):
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        began = time.monotonic()
        try:
            uvloop.run(_within_time(PARTS[name], run))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        if results:
            run.save(results)
        print(f"  {time.monotonic() - began:.0f} s", flush=True)
    if "report" in chosen and results == RESULTS:
        report.write(results, report.PAGE)
    elif "report" in chosen and results:
        report.write(results, results.with_suffix(".md"))
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
