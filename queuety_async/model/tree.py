"""How a machine's states nest. In a flat machine, each is a leaf at the top."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

# The parent of the states at the top.
ROOT = ""


class Tree:
    """`parents` is in declared order, and has no cycle. A history state is nobody's child."""

    def __init__(
        self, parents: Mapping[str, str], parallel: Collection[str], histories: Collection[str]
    ) -> None:
        self.parents = parents
        self.parallel = parallel
        self.children: dict[str, list[str]] = {name: [] for name in (ROOT, *parents)}
        for name, parent in parents.items():
            if name not in histories:
                self.children[parent].append(name)

    def path(self, name: str) -> tuple[str, ...]:
        """From the top down to this state."""
        return () if name == ROOT else (*self.path(self.parents[name]), name)

    def within(self, name: str) -> Iterator[str]:
        """This state and all that is in it, in SCXML's document order."""
        yield name
        for child in self.children[name]:
            yield from self.within(child)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.within(ROOT), -1)}

    def leaves(self, among: Collection[str]) -> list[str]:
        """In declared order."""
        if len(among) == 1:
            return list(among)
        return sorted((name for name in among if not self.children[name]), key=self._place)

    @cached_property
    def _place(self) -> Callable[[str], int]:
        return {name: place for place, name in enumerate(self.parents)}.__getitem__

    def holder(self, names: Iterable[str]) -> str:
        """The innermost state that is or holds each of these."""
        levels = zip(*map(self.path, names), strict=False)
        return [ROOT, *(level[0] for level in levels if len(set(level)) == 1)][-1]

    def domain(self, source: str, targets: Iterable[str]) -> str:
        """A transition leaves all that is inside this state, which is never a parallel one."""
        found = self.holder(self.parents[name] for name in (source, *targets))
        while found in self.parallel:
            found = self.parents[found]
        return found

    def are_orthogonal(self, one: str, other: str) -> bool:
        """Whether they are in different regions of one parallel state."""
        holder = self.holder((one, other))
        return holder in self.parallel and holder not in (one, other)

    def regions_beside(self, name: str) -> list[str]:
        """Those that are active whenever this state is, and do not hold it."""
        path = self.path(name)
        forks = (each for each in path[:-1] if each in self.parallel)
        return [region for fork in forks for region in self.children[fork] if region not in path]

    def witnesses(self, name: str) -> list[str]:
        """Leaves of which exactly one is active while this state is."""
        children = self.children[name][:1] if name in self.parallel else self.children[name]
        return [leaf for child in children for leaf in self.witnesses(child)] or [name]
