"""Move machines to another definition, one at a time or many."""

import asyncio
import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs import finding, listing, statuses
from queuety_async.kernel.runs.calls import matching
from queuety_async.kernel.runs.history import History
from queuety_async.kernel.runs.search import Search, known_definitions
from queuety_async.kernel.runtime import Runtime
from queuety_async.machines.chart_checks import kind_of
from queuety_async.model import checks, codec
from queuety_async.model.errors import InvalidValue, MigrationError, RunNotFound
from queuety_async.model.records import MigrationReport
from queuety_async.model.table import Definition, State, Target, Timer, targets_of
from queuety_async.model.updates import REMOVE, Changes, checked_updates, to_changes
from queuety_async.store.operations import definitions, runs
from queuety_async.store.operations.messages import Carried, Migration
from queuety_async.store.operations.views import RunView

Transform: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]

# From old states to new ones. One may become states in several regions.
StateMap: TypeAlias = Mapping[str, str | Sequence[str]]

_MOST_TRIES = 10

# What two timers must share, given their numbers, to count as one. Closest first. A reminder
# never inherits the deadline of a timeout, nor the other way round.
_LIKENESSES: tuple[Callable[[int, Timer], object], ...] = (
    lambda _, timer: timer,
    lambda _, timer: (_moment(timer), timer.target or (timer.job and timer.job.handler)),
    lambda number, timer: (_moment(timer), number, not timer.target),
)


def _moment(timer: Timer) -> str | None:
    return timer.key if timer.at else None


class Migrator:
    def __init__(
        self, runtime: Runtime, to: Definition, states: StateMap | None, transform: Transform | None
    ) -> None:
        self.runtime = runtime
        self.to = to
        self.states = {
            old: tuple(new) if isinstance(new, list | tuple) else (new,)
            for old, new in (states or {}).items()
        }
        self.transform = transform
        self._known: asyncio.Future[list[Definition]] | None = None
        for old, new in ((key, name) for key, names in self.states.items() for name in names):
            if new not in to.by_name:
                raise MigrationError(
                    f"states= maps {old!r} to {new!r}, which the new definition lacks."
                    f"{checks.near_match(str(new), to.by_name)}"
                )

    def _renamed(self, target: Target | None) -> tuple[str, ...]:
        return tuple(new for old in targets_of(target) for new in self.states.get(old, (old,)))

    async def move(self, machine_id: str, dry_run: bool = False) -> None:
        shard = self.runtime.shard_of_run(machine_id)
        for _ in range(_MOST_TRIES):
            view = await statuses.read_view(shard, machine_id)
            old = await self.runtime.definition(shard, view.definition)
            await self._check_old_names(view, old)
            plan = await self._plan(view, old)
            plan.dry_run = dry_run
            self.runtime.ensure_definition(shard, self.to)
            outcome, *why = await runs.migrate(shard, machine_id, plan)
            if outcome == "migrated":
                return
            if outcome == "refused":
                raise self._error(view, why[0])
            if outcome == "undefined":
                definitions.forget(shard, self.to)
        raise self._error(view, "it keeps changing; pause it first")

    def _error(self, view: RunView, why: str) -> MigrationError:
        return MigrationError(f"machine {view.id!r} cannot be migrated: {why}.")

    async def _check_old_names(self, view: RunView, old: Definition) -> None:
        """One mapping may serve several old definitions, some of which Redis has since deleted.

        So a name is misspelt only if none has it, and it is near one that the mapping leaves out.
        """
        for name, new in self.states.items():
            if name in old.by_name:
                continue
            left_out = [each for each in old.by_name if each not in self.states and (each,) != new]
            if not (hint := checks.near_match(str(name), left_out)):
                continue
            self._known = self._known or asyncio.ensure_future(known_definitions(self.runtime))
            others = (each for each in await self._known if each.id != self.to.id)
            if not any(each.name == old.name and name in each.by_name for each in others):
                why = f"states= maps {name!r}, which no old definition has.{hint} Mend or drop it"
                raise self._error(view, why)

    def _carried(self, view: RunView, old: Definition) -> dict[str, str]:
        """By new state, the active one that it goes on from."""
        if (old.kind, old.name) != (self.to.kind, self.to.name):
            raise self._error(view, f"it is a {old.name!r}, not a {self.to.name!r}")
        if not listing.can_go_on(old, view.state_name, statuses.SHOWN_STATUS[view.status]):
            raise self._error(view, f"it has ended as {view.status}")
        if view.status == "running" and view.acting:
            raise self._error(view, "its action is in flight; try again when the machine waits")
        leaves = statuses.active_states(view, old)
        # Where several become one, that goes on from the first.
        carried = {new: leaf for leaf in reversed(leaves) for new in self._renamed(leaf)}
        if problem := self._misfit(carried) if carried else "states= leaves it in no state":
            raise self._error(view, problem)
        tree = self.to.tree
        holders = {name for new in carried for name in tree.path(new)}
        kept = {new: name for name in view.active for new in self._renamed(name) if new in holders}
        return kept | carried

    def _misfit(self, names: Collection[str]) -> str | None:
        """Why a machine could not be in all of these states of the new definition."""
        for name in names:
            state = self.to.by_name.get(name)
            if state is None:
                hint = checks.near_match(name, self.to.by_name)
                return f"the new definition has no state {name!r}.{hint} Use states="
            if state.terminal or state.history:
                return f"{name!r} is {kind_of(state)} in the new definition"
        tree = self.to.tree
        for one, other in itertools.combinations(names, 2):
            if not (tree.are_orthogonal(one, other) or tree.holder((one, other)) in (one, other)):
                return f"{one!r} and {other!r} cannot both be active. Use states="
        return None

    async def _plan(self, view: RunView, old: Definition) -> Migration:
        carried, states = self._carried(view, old), self.to.by_name
        shard = self.runtime.shard_of_run(view.id)
        waited_in, awaited = await statuses.read_awaited(shard, view.id, old)
        for name in self._renamed(tuple(waited_in)):
            awaited.update(self.to.events_by_state.get(name, ()))
        return Migration(
            rev=view.rev,
            definition=self.to.id,
            targets=list(carried),
            carried={
                new: Carried(name, self._timers(old.by_name[name], states[new]))
                for new, name in carried.items()
            },
            changes=await self._changes(view),
            history=await self._history(view, old) or None,
            awaited=dict.fromkeys(awaited, True) or None,
            owners=self._owners(old, next(iter(carried))) if self.to.is_chart else None,
        )

    def _owners(self, old: Definition, present: str) -> dict[str, str]:
        """Which state takes over the children of each that is renamed or gone.

        In a flat machine they belong to no state, and go to the `present` one.
        """
        owners = {} if old.is_chart else {"": present}
        for name in old.by_name.keys() - (self.to.by_name.keys() - self.states.keys()):
            heirs = self._renamed(tuple(each.name for each in old.chain(name)))
            owners[name] = next((each for each in heirs if each in self.to.by_name), present)
        return owners

    async def _history(self, view: RunView, old: Definition) -> dict[str, list[str]]:
        """What a machine would come back to must fit, as its active states must."""
        if not any(state.history for state in old.states):
            return {}
        past = await (await History.open(self.runtime, view.id, view.events)).replayed()
        history = {}
        for name, remembered in past.chart.history.items() if past.chart else ():
            targets = [*dict.fromkeys(self._renamed(tuple(remembered)))]
            # While its parent is active, the next exit replaces what it remembers.
            matters = old.by_name[name].parent not in view.active
            for state in self._histories_for(old.by_name[name]):
                inside = {*self.to.tree.within(state.parent or "")} - {state.parent}
                problem = self._misfit(targets)
                if not problem and (outside := [each for each in targets if each not in inside]):
                    problem = f"{outside[0]!r} is no longer in {state.parent!r}. Use states="
                if problem and matters:
                    listed = checks.listed(remembered)
                    raise self._error(view, f"{name!r} remembers {listed}, but {problem}")
                if targets and not problem:
                    history[state.name] = targets
        return history

    def _histories_for(self, old: State) -> list[State]:
        """The new history state of that name, or else those of that depth in its parent."""
        histories, parents = [s for s in self.to.states if s.history], self._renamed(old.parent)
        return [each for each in histories if each.name in self._renamed(old.name)] or [
            each for each in histories if each.parent in parents and each.history == old.history
        ]

    async def _changes(self, view: RunView) -> Changes:
        if self.transform is None:
            return Changes()
        before = codec.public_state(view.data)
        try:
            after = self.transform(codec.public_state(view.data))
            after = await after if inspect.isawaitable(after) else after
        except Exception as error:
            raise self._error(view, f"the transform raised {error!r}") from error
        if not isinstance(after, Mapping):
            raise self._error(view, "the transform must return the whole new state, as a dict")
        try:
            # Only what changed is checked: a list may have grown past the limit of one value.
            changed = {k: v for k, v in after.items() if k not in before or not _same(v, before[k])}
            updates = checked_updates(changed, "the transformed state", ())
            removed = dict.fromkeys(before.keys() - after.keys(), REMOVE)
            return to_changes(updates | removed, "the transformed state")
        except InvalidValue as error:
            raise self._error(view, str(error).rstrip(".")) from None

    def _timers(self, old: State, new: State) -> list[int]:
        """For each new timer, the number of the old one that is most like it, or 0."""
        unmatched = {
            number: replace(timer, target=self._renamed(timer.target))
            for number, timer in enumerate(old.timers, 1)
        }
        kept = [0] * len(new.timers)
        timers = [replace(timer, target=targets_of(timer.target)) for timer in new.timers]
        for likeness in _LIKENESSES:
            for place, timer in enumerate(timers):
                if not kept[place]:
                    wanted = likeness(place + 1, timer)
                    alike = (n for n, each in unmatched.items() if likeness(n, each) == wanted)
                    kept[place] = next(alike, 0)
                    unmatched.pop(kept[place], None)
        return kept

    async def move_many(
        self, version: str | None, limit: int, cursor: str | None, dry_run: bool
    ) -> MigrationReport:
        named = matching(self.runtime, "machine", self.to.name, version=version)
        page = await finding.page(
            self.runtime,
            lambda *at: at[0].id != self.to.id and named(*at) and listing.can_go_on(*at),
            Search(),
            limit,
            cursor,
        )

        skipped: dict[str, str] = {}

        async def attempt(machine_id: str) -> bool:
            try:
                await self.move(machine_id, dry_run)
            except (MigrationError, RunNotFound) as error:
                skipped[machine_id] = str(error)
            return not dry_run and machine_id not in skipped

        ids = [view.id for view, _ in page]
        with Partly() as partly:
            await partly.gather(map(attempt, ids))
        moved = [machine_id for machine_id in ids if machine_id not in skipped]
        return MigrationReport(moved, skipped, page.cursor, dry_run)


def _same(value: Any, stored: Any) -> bool:
    """Python alone takes 1, 1.0 and True to be equal."""
    return bool(value == stored) and codec.unlimited_text(value) == codec.unlimited_text(stored)
