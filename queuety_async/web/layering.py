"""The steps of a layered drawing, after Sugiyama: rank vertices, order each rank, align them."""

import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median
from typing import NamedTuple, TypeAlias

Pair: TypeAlias = tuple[int, int]
Layers: TypeAlias = list[list[int]]

_MOST_TRIES, _VERTICES_TO_TRY = 30, 900
_ORDER_SWEEPS, _ALIGN_SWEEPS = 4, 8


class Join(NamedTuple):
    """An edge from one layer to the next. It meets each end that far right of its centre."""

    upper: int
    lower: int
    upper_offset: float
    lower_offset: float
    weight: int


class _Neighbour(NamedTuple):
    vertex: int
    offset: float
    own_offset: float
    weight: int


_Sides: TypeAlias = list[dict[int, list[_Neighbour]]]


def in_flow_order(vertices: Sequence[int], edges: Sequence[Pair]) -> list[int]:
    """By a depth-first search from the first. Only an edge that closes a cycle points back."""
    targets = defaultdict(list)
    for source, end in edges:
        targets[source].append(end)
    finished, seen = list[int](), set()
    stack = [(-1, iter(vertices))]
    while stack:
        vertex, following = stack[-1]
        target = next((each for each in following if each not in seen), None)
        if target is None:
            finished.append(vertex)
            stack.pop()
        else:
            seen.add(target)
            stack.append((target, iter(targets[target])))
    return finished[-2::-1]


def rank(order: Sequence[int], edges: Sequence[Pair]) -> dict[int, int]:
    """Every edge points to a later vertex of `order`, and gets a higher rank at its end."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in edges:
        above[lower].append(upper)
        below[upper].append(lower)
    ranks: dict[int, int] = {}
    for vertex in order:
        ranks[vertex] = max((ranks[each] + 1 for each in above[vertex]), default=0)
    # Moving such a vertex down shortens more edges than it lengthens.
    for vertex in reversed(order):
        if len(below[vertex]) > len(above[vertex]):
            ranks[vertex] = min(ranks[each] for each in below[vertex]) - 1
    return ranks


def _sides(joins: Sequence[Join]) -> _Sides:
    """Each vertex's neighbours above it, and those below."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower, upper_offset, lower_offset, weight in joins:
        above[lower].append(_Neighbour(upper, upper_offset, lower_offset, weight))
        below[upper].append(_Neighbour(lower, lower_offset, upper_offset, weight))
    return [above, below]


def ordered(layers: Layers, joins: Sequence[Join]) -> Layers:
    """So that few edges cross. That depends on the start, so try several, the same every time."""
    shuffler, sides = random.Random(0), _sides(joins)
    others = min(_MOST_TRIES, _VERTICES_TO_TRY // sum(map(len, layers)))
    starts = [layers, *([shuffler.sample(v, len(v)) for v in layers] for _ in range(others))]
    tries = [_swept(start, sides) for start in starts]
    return min(tries, key=lambda each: _crossings(each, sides[1]))


def _place(places: Mapping[int, int], vertex: int, offset: float) -> float:
    return places[vertex] + offset / 100_000


def _swept(start: Layers, sides: _Sides) -> Layers:
    """Sort each layer by the mean place of its neighbours: upwards, and then downwards."""
    layers = [list(layer) for layer in start]
    places = {vertex: place for layer in layers for place, vertex in enumerate(layer)}
    for sweep in range(1, _ORDER_SWEEPS + 1):
        side = sides[sweep % 2]
        for layer in layers[:: -1 if sweep % 2 else 1]:
            means = {
                vertex: fmean([_place(places, *each[:2]) for each in side[vertex]])
                for vertex in layer
                if side[vertex]
            }
            # One with no neighbour on that side keeps its place.
            moved = iter(sorted(means, key=means.__getitem__))
            layer[:] = [next(moved) if vertex in means else vertex for vertex in layer]
            places.update((vertex, place) for place, vertex in enumerate(layer))
    return layers


def _crossings(layers: Layers, below: Mapping[int, list[_Neighbour]]) -> int:
    count = 0
    for upper, lower in pairwise(layers):
        places, ends = {vertex: place for place, vertex in enumerate(lower)}, list[float]()
        for vertex in upper:
            own = ((each.own_offset, _place(places, *each[:2])) for each in below[vertex])
            for _, end in sorted(own):
                at = bisect_right(ends, end)
                count += len(ends) - at
                ends.insert(at, end)
    return count


def aligned(layers: Layers, joins: Sequence[Join], widths: Mapping[int, float]) -> dict[int, float]:
    """The centre of each vertex: as near to being in line with its neighbours as there is room."""
    above, below = _sides(joins)
    centres: dict[int, float] = {}
    for sweep in range(_ALIGN_SWEEPS + 1):
        side, other = (below, above) if sweep % 2 else (above, below)
        for layer in layers[:: -1 if sweep % 2 else 1]:
            wishes = [
                [
                    centres[each.vertex] + each.offset - each.own_offset
                    for each in side[v] + (other[v] if sweep > 2 or not side[v] else [])
                    if each.vertex in centres
                    for _ in range(each.weight)
                ]
                for v in layer
            ]
            centres.update(zip(layer, _spread(wishes, [widths[v] for v in layer]), strict=True))
    return centres


def straighten(
    run: set[int], layers: Layers, centres: dict[int, float], widths: Mapping[int, float]
) -> None:
    """Put the vertices of one long edge on one line, if their neighbours leave room for that."""
    lowest, highest = min(centres[v] for v in run), max(centres[v] for v in run)
    for layer in layers:
        for left, right in pairwise(layer):
            apart = (widths[left] + widths[right]) / 2
            if right in run:
                lowest = max(lowest, centres[left] + apart)
            if left in run:
                highest = min(highest, centres[right] - apart)
    if lowest <= highest + 0.01:
        centres.update(
            dict.fromkeys(run, min(max(median(centres[v] for v in run), lowest), highest))
        )


def _spread(wishes: list[list[float]], widths: list[float]) -> list[float]:
    """Neighbours that would overlap move as one block, to the median of what they wish for."""
    packed = [end - width / 2 for end, width in zip(accumulate(widths), widths, strict=True)]
    blocks: list[tuple[float, int, list[float]]] = []
    for own, at in zip(wishes, packed, strict=True):
        size, pooled = 1, [wish - at for wish in own]
        while blocks and not (pooled and blocks[-1][2] and blocks[-1][0] <= median(pooled)):
            _, more, earlier = blocks.pop()
            size, pooled = size + more, earlier + pooled
        blocks.append((median(pooled or [0]), size, pooled))
    shifts = (shift for shift, size, _ in blocks for _ in range(size))
    return [at + shift for at, shift in zip(packed, shifts, strict=True)]
