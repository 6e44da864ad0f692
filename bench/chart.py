"""The comparison as a bar chart in SVG. Each panel has a linear scale of its own, from zero."""

from html import escape

from bench.results import shown

PANELS = [
    ("Jobs drained a second, one worker process", "jobs", "drain/s"),
    ("Jobs enqueued a second, 100 callers", "jobs", "enqueue/s, 100 callers"),
    ("Sessions a second, beside hand-written code", "sessions", "sessions/s"),
    ("Sessions a second, beside Restate", "restate", "sessions/s"),
    ("Sessions a second, beside durable frameworks", "durable", "sessions/s"),
]
WIDTH, LABELS, LONGEST_BAR, LINE = 820, 320, 410, 24
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 }
.paper { fill: #ffffff } .ours { fill: #4f46e5 } .peer { fill: #9ca3af }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } .ours { fill: #818cf8 } .peer { fill: #6b7280 }
}
"""


def draw(tables):
    shapes, top = [], 8
    for title, table, column in PANELS:
        rows = tables.get(table)
        if not rows:
            continue
        top += LINE
        shapes.append(f'<text class="title" x="16" y="{top}">{title}</text>')
        most = max(row["figures"][column] for row in rows.values())
        for name, row in sorted(rows.items(), key=lambda named: -named[1]["figures"][column]):
            top += LINE
            figure, kind = row["figures"][column], "peer" if row["peer"] else "ours"
            length = max(1, round(figure / most * LONGEST_BAR))
            shapes += [
                f'<text x="{LABELS - 8}" y="{top}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{LABELS}" y="{top - 13}" width="{length}" height="17"/>',
                f'<text x="{LABELS + length + 6}" y="{top}">{shown(figure)}</text>',
            ]
        top += LINE // 2
    size = f'width="{WIDTH}" height="{top + 8}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {top + 8}">',
            "<title>Throughput of queuety_async and its peers; longer is better</title>",
            f'<style>{STYLE}</style><rect class="paper" {size}/>',
            *shapes,
            "</svg>\n",
        ]
    )
