"""Place boxes and labelled arrows from top to bottom. A box may hold others.

What a box holds is laid out first, and gives the box its size. An arrow that crosses its border
does so at a port, which is a vertex of the inner drawing. Each label is a vertex of its arrow too,
so nothing is drawn over anything else.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import NamedTuple

from queuety_async.web import layering
from queuety_async.web.layering import Join

_GAP_X, _MARGIN, _ARROWHEAD = 14, 10, 7
_LEAST_GAP_Y, _MOST_GAP_Y, _GAP_PER_LEAN = 11, 40, 0.2
# These stand beside the numbers of nodes. The first two are the borders of the enclosing box.
_TOP, _BOTTOM, _TITLE = -1, -2, -3


class Size(NamedTuple):
    width: float
    height: float


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.left + self.width / 2

    def inside(self, outer: "Box") -> "Box":
        return self._replace(left=self.left + outer.left, top=self.top + outer.top)


class Link(NamedTuple):
    """An arrow between two different nodes, by their positions in the list of nodes."""

    source: int
    target: int
    label: Size | None


class Layout(NamedTuple):
    """`labels` and `paths` (SVG) follow the order of the links."""

    size: Size
    nodes: list[Box]
    labels: list[Box]
    paths: list[str]


class _Stop(NamedTuple):
    """An upright stretch of an arrow. Curves join these."""

    x: float
    start: float
    end: float

    def inside(self, outer: Box) -> "_Stop":
        return _Stop(self.x + outer.left, self.start + outer.top, self.end + outer.top)


@dataclass
class _Drawing:
    """What one box holds, measured from its corner. Labels and routes are by link."""

    size: Size
    nodes: dict[int, Box] = field(default_factory=dict)
    labels: dict[int, Box] = field(default_factory=dict)
    routes: dict[int, list[_Stop]] = field(default_factory=dict)
    ports: dict[int, float] = field(default_factory=dict)


def arrange(
    nodes: Sequence[Size], links: Sequence[Link], first: int, parents: Mapping[int, int]
) -> Layout:
    """The size of a node that is a parent is that of its title, which goes in its top left."""
    children = defaultdict[int | None, list[int]](list)
    for node in sorted(range(len(nodes)), key=lambda each: each != first):
        children[parents.get(node)].append(node)

    def draw(box: int | None, own_links: dict[int, Link]) -> _Drawing:
        def holder(node: int) -> int:
            return node if node < 0 or parents.get(node) == box else holder(parents[node])

        ends = {n: (holder(a), holder(b)) for n, (a, b, _) in own_links.items()}
        level = _Level(children[box], {n: pair for n, pair in ends.items() if pair[0] != pair[1]})
        within = defaultdict[int, dict[int, Link]](dict)
        for number, (source, target, label) in own_links.items():
            a, b = ends[number]
            if a == b:
                inner = (_TOP if source == a else source, _BOTTOM if target == b else target)
                within[a][number] = Link(*inner, label)
                continue
            leaves_by, enters_by = (_BOTTOM, _TOP) if level.downward[number] else (_TOP, _BOTTOM)
            if source != a:
                within[a][number] = Link(source, leaves_by, None)
            if target != b:
                within[b][number] = Link(enters_by, target, None)
        parts = {
            node: draw(node, within[node]) if node in children else _Drawing(nodes[node])
            for node in children[box]
        }
        return level.draw(parts, own_links, None if box is None else nodes[box])

    whole = draw(None, dict(enumerate(links)))
    return Layout(
        whole.size,
        [whole.nodes[number] for number in range(len(nodes))],
        [whole.labels.get(number, Box(0, 0, 0, 0)) for number in range(len(links))],
        [_path(whole.routes[number]) for number in range(len(links))],
    )


class _Level:
    """The children of one box, and the arrows among them and to its borders.

    Each arrow is a chain from top to bottom, with a vertex in every rank that it passes.
    """

    def __init__(self, children: list[int], ends: dict[int, layering.Pair]) -> None:
        among = [pair for pair in ends.values() if min(pair) >= 0]
        order = layering.in_flow_order(children, among)
        place = {node: number for number, node in enumerate([_TOP, *order, _BOTTOM])}
        self.downward = {number: place[a] < place[b] for number, (a, b) in ends.items()}
        ranks = layering.rank(order, [(a, b) if place[a] < place[b] else (b, a) for a, b in among])
        # Nodes take the even ranks, which leaves the odd ones for labels.
        self.ranks = {node: 2 * ranks[node] + 2 for node in children}
        borders = {_TOP: 0, _BOTTOM: max(self.ranks.values()) + 2}
        self.chains: dict[int, list[int]] = {}
        fresh = count(_TITLE - 1, -1)
        for number, pair in ends.items():
            upper, lower = sorted(pair, key=place.__getitem__)
            first, last = (borders.get(end, self.ranks.get(end, 0)) for end in (upper, lower))
            own = {first: upper, last: lower}
            passed = range(first, last + 1)
            chain = [own[rank] if own.get(rank, -1) >= 0 else next(fresh) for rank in passed]
            self.ranks.update(zip(chain, passed, strict=True))
            self.chains[number] = chain

    def draw(
        self, parts: dict[int, _Drawing], links: dict[int, Link], title: Size | None
    ) -> _Drawing:
        # The vertex next to an arrow's source is its label.
        labels = {n: chain[1 if self.downward[n] else -2] for n, chain in self.chains.items()}
        sizes = dict.fromkeys(self.ranks, Size(0, 0)) | {v: part.size for v, part in parts.items()}
        sizes |= {vertex: links[n].label or Size(0, 0) for n, vertex in labels.items()}
        joins = [
            Join(a, b, _offset(parts, a, number), _offset(parts, b, number), 1 + (max(a, b) < 0))
            for number, chain in self.chains.items()
            for a, b in pairwise(chain)
        ]
        by_rank = defaultdict(list)
        for vertex, rank in self.ranks.items():
            by_rank[rank].append(vertex)
        layers = layering.ordered([by_rank[rank] for rank in sorted(by_rank)], joins)
        if title:
            ports = layers.pop(0) if 0 in by_rank else []
            layers, sizes[_TITLE] = [[_TITLE, *ports], *layers], title
        size, boxes, bands = _boxes(layers, joins, sizes, self.chains.values())
        drawing, xs = _Drawing(size), self._meeting_points(parts, boxes)
        for node, part in parts.items():
            at = drawing.nodes[node] = boxes[node]
            drawing.nodes |= {each: box.inside(at) for each, box in part.nodes.items()}
            drawing.labels |= {each: box.inside(at) for each, box in part.labels.items()}
            drawing.routes |= {n: [s.inside(at) for s in own] for n, own in part.routes.items()}
        drawing.labels |= {n: boxes[vertex] for n, vertex in labels.items() if links[n].label}
        for number, chain in self.chains.items():
            stops = [_Stop(xs.get((number, v), boxes[v].middle), *bands[v]) for v in chain]
            upper, lower = boxes[chain[0]], boxes[chain[-1]]
            stops[0] = stops[0]._replace(start=upper.top + upper.height if chain[0] >= 0 else 0)
            stops[-1] = stops[-1]._replace(end=lower.top if chain[-1] >= 0 else size.height)
            drawing.ports[number] = stops[0 if chain[0] < 0 else -1].x
            ends = [chain[0], chain[-1]]
            if not self.downward[number]:
                stops, ends = [_Stop(x, end, start) for x, start, end in stops[::-1]], ends[::-1]
            before, after = (
                [stop.inside(boxes[v]) for stop in parts[v].routes.get(number, ())]
                if v >= 0
                else []
                for v in ends
            )
            drawing.routes[number] = before + stops + after
        return drawing

    def _meeting_points(
        self, parts: dict[int, _Drawing], boxes: dict[int, Box]
    ) -> dict[tuple[int, int], float]:
        """Where each arrow meets each node: at its port, or spread out in the order they lean."""
        points, sides = {}, defaultdict(list)
        for number, chain in self.chains.items():
            for side, (node, towards) in enumerate((chain[:2], chain[:-3:-1])):
                if node >= 0 and number in parts[node].ports:
                    points[number, node] = boxes[node].left + parts[node].ports[number]
                elif node >= 0:
                    sides[node, side].append((boxes[towards].middle, number))
        for (node, _), arrows in sides.items():
            box = boxes[node]
            step, lowest = min(16, (box.width - 28) / len(arrows)), box.left + 14
            for place, (x, number) in enumerate(sorted(arrows)):
                highest = box.left + box.width - 14 - step * (len(arrows) - 1 - place)
                points[number, node] = min(max(x, lowest), highest)
                lowest = points[number, node] + step
        return points


def _offset(parts: dict[int, _Drawing], vertex: int, link: int) -> float:
    part = parts.get(vertex)
    return part.ports[link] - part.size.width / 2 if part and link in part.ports else 0


def _boxes(
    layers: layering.Layers, joins: list[Join], sizes: dict[int, Size], chains: Iterable[list[int]]
) -> tuple[Size, dict[int, Box], dict[int, tuple[float, float]]]:
    """The size of the whole, each vertex's box, and the top and bottom of each one's layer."""
    widths = {vertex: size.width + _GAP_X for vertex, size in sizes.items()}
    centres = layering.aligned(layers, joins, widths)
    for chain in chains:
        layering.straighten({vertex for vertex in chain if vertex < 0}, layers, centres, widths)
    if layers[0] == [_TITLE]:
        least = min(centres[v] - sizes[v].width / 2 for v in sizes if v != _TITLE)
        centres[_TITLE] = least + sizes[_TITLE].width / 2
    left = min(centres[v] - size.width / 2 for v, size in sizes.items()) - _MARGIN
    right = max(centres[v] + size.width / 2 for v, size in sizes.items()) + _MARGIN
    leans = defaultdict[int, float](float)
    for upper, lower, *_ in joins:
        room = (sizes[upper].width * (upper >= 0) + sizes[lower].width * (lower >= 0)) / 2
        leans[upper] = max(leans[upper], abs(centres[upper] - centres[lower]) - room)
    boxes, bands, top, bottom = {}, {}, 0.0 if _TITLE in sizes else _MARGIN, 0.0
    for layer in layers:
        bottom = top + max(sizes[vertex].height for vertex in layer)
        for vertex in layer:
            boxes[vertex] = Box(
                centres[vertex] - sizes[vertex].width / 2 - left, top, *sizes[vertex]
            )
            bands[vertex] = top, bottom
        lean = max(leans[vertex] for vertex in layer)
        top = bottom + min(_MOST_GAP_Y, _LEAST_GAP_Y + lean * _GAP_PER_LEAN)
    return Size(round(right - left), round(bottom + _MARGIN)), boxes, bands


def _path(stops: list[_Stop]) -> str:
    back = _ARROWHEAD if stops[-1].end > stops[-2].end else -_ARROWHEAD
    x, start, end = stops[-1]
    stops = [*stops[:-1], _Stop(x, start - back * (start == end), end - back * 0.85)]
    path = "M{:.1f} {:.1f}V{:.1f}".format(*stops[0])
    for (x0, _, y0), (x1, y1, end) in pairwise(stops):
        middle = (y0 + y1) / 2
        path += f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}V{end:.1f}"
    return path
