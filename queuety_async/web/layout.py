"""Place boxes and labelled arrows from top to bottom.

The library ranks the graph and orders each rank, as points. This gives the points their sizes.
Each label is a vertex in the middle of its arrow, so nothing is drawn over anything else.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

from fast_sugiyama import Layouts, from_edges

Pair: TypeAlias = tuple[int, int]
Points: TypeAlias = dict[int, tuple[float, float]]

_GAP_X, _GAP_Y, _MARGIN, _ARROWHEAD = 18, 24, 14, 7
_MOST_TRIES, _VERTICES_TO_TRY = 40, 2_000


class Size(NamedTuple):
    width: float
    height: float


class Box(NamedTuple):
    """`x` and `y` are its centre."""

    x: float
    y: float
    width: float
    height: float


class Link(NamedTuple):
    """An arrow between two different nodes, by their positions in the list of nodes."""

    source: int
    target: int
    label: Size


class Layout(NamedTuple):
    """`labels` and `paths` (SVG) follow the order of the links."""

    size: Size
    nodes: list[Box]
    labels: list[Box]
    paths: list[str]


def arrange(nodes: Sequence[Size], links: Sequence[Link], first: int) -> Layout:
    sizes = defaultdict(lambda: Size(0, 0), enumerate([*nodes, *(link.label for link in links)]))
    order = _finishing_order(len(nodes), links, first)
    downward = [order[link.source] > order[link.target] for link in links]
    edges = list[Pair]()
    for label, (link, down) in enumerate(zip(links, downward, strict=True), len(nodes)):
        upper, lower = (link.source, link.target) if down else (link.target, link.source)
        edges += (upper, label), (label, lower)
    boxes, routes, left = dict[int, Box](), dict[int, list[int]](), float(_MARGIN)
    bands: dict[int, float] = {}
    for points, drawn in _components(edges, len(nodes), first):
        placed = _sized(points, sizes, left, bands)
        left = max(box.x + box.width / 2 for box in placed.values()) + 2 * _GAP_X
        boxes |= placed
        routes |= _routes(drawn, len(nodes), len(nodes) + len(links))
    chains = [routes[len(nodes) + number] for number in range(len(links))]
    ports = _ports(chains, boxes)
    paths = [
        _path([boxes[v] for v in chain], [bands[v] for v in chain], ports[number], down)
        for number, (chain, down) in enumerate(zip(chains, downward, strict=True))
    ]
    height = max(box.y + box.height / 2 for box in boxes.values()) + _MARGIN
    return Layout(
        Size(round(left - 2 * _GAP_X + _MARGIN), round(height)),
        [boxes[number] for number in range(len(nodes))],
        [boxes[len(nodes) + number] for number in range(len(links))],
        paths,
    )


def _finishing_order(count: int, links: Sequence[Link], first: int) -> dict[int, int]:
    """Depth first from the start. A link to a node that finishes later closes a cycle."""
    targets = defaultdict(list)
    for link in links:
        targets[link.source].append(link.target)
    finished, seen = dict[int, int](), set()
    stack = [(-1, iter([first, *range(count)]))]
    while stack:
        node, following = stack[-1]
        target = next((each for each in following if each not in seen), None)
        if target is None:
            finished[node] = len(finished)
            stack.pop()
        else:
            seen.add(target)
            stack.append((target, iter(targets[target])))
    return finished


def _components(edges: list[Pair], count: int, first: int) -> Iterator[tuple[Points, list[Pair]]]:
    """Each connected part's points and edges. Long edges have vertices added, numbered apart."""
    joined = {vertex for edge in edges for vertex in edge}
    parts = [({n: (0.0, 0.0)}, list[Pair]()) for n in range(count) if n not in joined]
    known = count + len(edges) // 2
    for number, (points, _, _, drawn) in enumerate(_tidiest(edges) if edges else ()):
        name = {v: int(v) + (int(v) >= known) * number * 10**9 for v, _ in points}
        parts.append(
            ({name[v]: at for v, at in points}, [(name[a], name[b]) for a, b in drawn or ()])
        )
    yield from sorted(parts, key=lambda part: first not in part[0])


def _tidiest(edges: list[Pair]) -> Layouts:
    """The result depends on the order of the edges, so try several, the same ones every time."""
    shuffler = random.Random(0)
    tries = [from_edges(edges, dummy_vertices=True)]
    size = sum(len(points) for points, *_ in tries[0])
    for _ in range(min(_MOST_TRIES, _VERTICES_TO_TRY // size)):
        tries.append(from_edges(shuffler.sample(edges, len(edges)), dummy_vertices=True))
    return min(tries, key=_untidiness) if len(tries) > 1 else tries[0]


def _untidiness(layouts: Layouts) -> tuple[int, float]:
    """How many edges cross, and then how far they lean."""
    crossings, lean = 0, 0.0
    for points, _, _, drawn in layouts:
        at, gaps = dict(points), defaultdict(list)
        for upper, lower in drawn or ():
            gaps[at[upper][1]].append((at[upper][0], at[lower][0]))
        for gap in gaps.values():
            crossings += sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(gap, 2))
            lean += sum((top - bottom) ** 2 for top, bottom in gap)
    return crossings, lean


def _sized(
    points: Points,
    sizes: dict[int, Size],
    left: float,
    bands: dict[int, float],
) -> dict[int, Box]:
    """Points that were in line stay in line. `bands` gets the height of each vertex's rank."""
    columns, ranks = defaultdict(list), defaultdict[float, list[int]](list)
    for vertex, (x, y) in sorted(points.items(), key=lambda point: point[1]):
        # Two points of one rank never share a column.
        columns[x, sum(points[v][0] == x for v in ranks[y])].append(vertex)
        ranks[y].append(vertex)
    centres, free, x = {}, dict.fromkeys(ranks, left), left
    for _, column in sorted(columns.items()):
        x = max(x, *(free[points[v][1]] + sizes[v].width / 2 for v in column))
        for vertex in column:
            centres[vertex] = x
            free[points[vertex][1]] = x + sizes[vertex].width / 2 + _GAP_X
    boxes, top = {}, float(_MARGIN)
    for _, rank in sorted(ranks.items(), reverse=True):
        band = max(sizes[vertex].height for vertex in rank)
        for vertex in rank:
            boxes[vertex] = Box(centres[vertex], top + band / 2, *sizes[vertex])
            bands[vertex] = band
        top += band + _GAP_Y
    return boxes


def _routes(drawn: list[Pair], nodes: int, known: int) -> dict[int, list[int]]:
    """For each label, the vertices of its arrow from the upper node to the lower."""
    below, above = dict(drawn), {lower: upper for upper, lower in drawn}
    routes = {}
    for label in (vertex for vertex in below if nodes <= vertex < known):
        chain = [label]
        while chain[0] >= nodes:
            chain.insert(0, above[chain[0]])
        while chain[-1] >= nodes:
            chain.append(below[chain[-1]])
        routes[label] = chain
    return routes


def _ports(chains: list[list[int]], boxes: dict[int, Box]) -> list[list[float]]:
    """Where each arrow meets its upper and lower node: spread out, in the order they lean."""
    sides = defaultdict(list)
    for number, chain in enumerate(chains):
        sides[chain[0], 0].append((boxes[chain[1]].x, number))
        sides[chain[-1], 1].append((boxes[chain[-2]].x, number))
    ports = [[0.0, 0.0] for _ in chains]
    for (node, end), arrows in sides.items():
        box = boxes[node]
        step, reach = min(16, (box.width - 28) / len(arrows)), box.width / 2 - 14
        lowest = box.x - reach
        for place, (towards, number) in enumerate(sorted(arrows)):
            highest = box.x + reach - step * (len(arrows) - 1 - place)
            ports[number][end] = min(max(towards, lowest), highest)
            lowest = ports[number][end] + step
    return ports


def _path(chain: list[Box], bands: list[float], ports: list[float], down: bool) -> str:
    """Straight through each rank, and curved only in the gaps between them."""
    xs = [ports[0], *(box.x for box in chain[1:-1]), ports[1]]
    spans = [[b.y - band / 2, b.y + band / 2] for b, band in zip(chain, bands, strict=True)]
    spans[0][0] = chain[0].y + chain[0].height / 2
    spans[-1][1] = chain[-1].y - chain[-1].height / 2
    stops = [(x, *span) for x, span in zip(xs, spans, strict=True)]
    if not down:
        stops = [(x, bottom, top) for x, top, bottom in reversed(stops)]
    back = _ARROWHEAD if down else -_ARROWHEAD
    stops[-1] = (stops[-1][0], stops[-1][1] - back, stops[-1][2] - back * 0.85)
    path = "M{:.1f} {:.1f}V{:.1f}".format(*stops[0])
    for (x0, _, y0), (x1, y1, end) in pairwise(stops):
        middle = (y0 + y1) / 2
        path += f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}V{end:.1f}"
    return path
