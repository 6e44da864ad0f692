"""Rewrite the figures of docs/benchmarks.md, which stand between markers, and draw its chart."""

import json
import math
import re

from bench import chart
from bench.processes import ROOT
from bench.results import OURS, shown
from bench.targets import standings

PAGE = ROOT / "docs" / "benchmarks.md"
BLOCK = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
CHATS, ACTIVE = 1_000_000, 0.01
MISSING = "Not measured yet."

MACHINES, EVENTS_A_SECOND = 100_000_000, 100_000
# A session takes two events from outside. Its dispatch, action and wait are charged to them.
EVENTS_A_SESSION = 2
NODE_BYTES, BUSY = 25e9, 0.5


def _span(ends):
    return " to ".join(dict.fromkeys(ends))


def _markdown(header, rows, figures_from=1):
    rule = ["---"] * figures_from + ["--:"] * (len(header) - figures_from)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _figures(rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row["figures"]))
    cells = [
        [name, *(shown(row["figures"][c]) if c in row["figures"] else "" for c in columns)]
        for name, row in rows.items()
    ]
    text = _markdown(["", *columns], cells)
    if len({row["run"] for row in rows.values()}) > 1:
        text += "\n\nThe peers' rows are from an earlier run than ours."
    if scales := {row["scale"] for row in rows.values()} - {1}:
        text += f"\n\nMeasured with `--scale {min(scales):g}`."
    return text


def _targets(results):
    rows = [
        [
            each.target.work,
            each.rival,
            shown(each.theirs),
            shown(each.ours),
            f"**{shown(each.ratio)}x**",
            f"{'at most' if each.target.less_is_better else 'at least'} {each.target.aim:g}x",
            "yes" if each.is_met else "**no**",
        ]
        for each in standings(results["tables"])
    ]
    header = ["Work", "Best other", "Theirs", "Ours", "Ours / theirs", "Target", "Met"]
    return _markdown(header, rows, figures_from=2) if rows else MISSING


def _setting(results):
    days = {row["run"][:10] for rows in results["tables"].values() for row in rows.values()}
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    measured = " and ".join(sorted(days))
    return f"Measured on {measured}, on {results['hardware']}.\n\nVersions: {versions}."


def _agent_sessions(tables):
    if not {"chats", "archived"} <= tables.keys():
        return []
    active_kb = max(row["figures"]["KB a chat"] for row in tables["chats"].values())
    stub_kb, object_kb = tables["archived"]["a chat"]["figures"].values()
    resting, active = CHATS * (1 - ACTIVE) * stub_kb / 1e6, CHATS * ACTIVE * active_kb / 1e6
    return [
        [
            f"{CHATS:,} streamed agent sessions of 200 KB, {ACTIVE:.0%} used in the last hour",
            f"{shown(stub_kb)} KB archived, {shown(active_kb)} KB active",
            f"{shown(resting)} GB of Redis for the archived and {shown(active)} GB for the active; "
            f"{shown(CHATS * object_kb / 1e6)} GB or more in the archive",
        ]
    ]


def _capacity(results):
    tables = results["tables"]
    if not {"stored", "sessions", "session variants"} <= tables.keys():
        return MISSING
    size, idle = list(tables["stored"].items())[-1]
    session, idle_bytes = tables["sessions"][OURS]["figures"], idle["figures"]["bytes"]
    sessions = EVENTS_A_SECOND / EVENTS_A_SESSION

    def for_memory(what, each):
        total = MACHINES * each
        nodes = math.ceil(total / NODE_BYTES)
        need = (
            f"{shown(total / 1e9)} GB: {nodes} primaries with {NODE_BYTES / 1e9:g} GB of data each"
        )
        return [f"{MACHINES:,} {what}", f"{shown(each)} bytes each", need]

    def for_cpu(name, unit):
        column = f"{name} µs"
        costs = session[column], tables["session variants"]["16 shards"]["figures"][column]
        cores = [sessions * cost / 1e6 for cost in costs]
        busy = _span(str(math.ceil(each / BUSY)) for each in cores)
        return [
            f"{EVENTS_A_SECOND:,} events/s, {name} CPU",
            f"{_span(map(shown, costs))} µs a session",
            f"{_span(map(shown, cores))} cores: {busy} {unit}, each {BUSY:.0%} busy",
        ]

    rows = [
        for_memory(f"waiting machines (measured at {size})", idle_bytes),
        for_memory("finished sessions, with timelines", session["bytes"]),
        *_agent_sessions(tables),
        for_cpu("Redis", "primaries"),
        for_cpu("worker", "worker processes"),
        for_cpu("client", "sending processes"),
        [
            f"{EVENTS_A_SECOND:,} events/s, growth",
            f"{shown(session['bytes'])} bytes a session",
            f"{shown(sessions * session['bytes'] * 3600 / 1e9)} GB for each hour of `keep_for`",
        ],
    ]
    return _markdown(["Load", "Measured", "Estimated need"], rows, figures_from=3)


def write(results_path, page):
    """Write `page` from the text of docs/benchmarks.md, and its chart beside it."""
    results = json.loads(results_path.read_text())
    drawing = page.with_suffix(".svg")
    computed = {
        "targets": _targets,
        "setting": _setting,
        "capacity": _capacity,
        "chart": lambda _: f"![Throughput beside the peers]({drawing.name})",
    }

    def fill(block):
        opening, name, closing = block.groups()
        if name in computed:
            text = computed[name](results)
        else:
            text = _figures(results["tables"][name]) if name in results["tables"] else MISSING
        return f"{opening}\n{text}\n\n{closing}"

    page.write_text(BLOCK.sub(fill, PAGE.read_text()))
    drawing.write_text(chart.draw(results["tables"]))
    print(f"Wrote {page} and {drawing}")
