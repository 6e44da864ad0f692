"""The app's calls for runs of either kind."""

from typing import Unpack

from queuety_async.kernel.runs import finding, listing, statuses
from queuety_async.kernel.runs.run import Run
from queuety_async.kernel.runs.search import RunFilters, to_search
from queuety_async.kernel.runtime import Calls, Runtime
from queuety_async.model import checks
from queuety_async.model.enums import RunKind, StateMachineStatus
from queuety_async.model.errors import InvalidValue
from queuety_async.model.records import Page
from queuety_async.model.run_records import ArchiveInfo, RunRow
from queuety_async.model.table import Definition


def _check_kind(runtime: Runtime, kind: RunKind | None) -> None:
    if kind not in (None, *runtime.kinds):
        raise InvalidValue(
            f"kind must be one of {checks.listed(runtime.kinds)}, not {checks.shown(kind)}."
        )


def _may_be_in(state: str, definition: Definition, place: str | None) -> bool:
    """Of a chart in a parallel state, the place does not say where its regions are."""
    if not (definition.is_chart and place and state in definition.by_name):
        return state == place
    tree = definition.tree
    return state in tree.path(place) or (place in tree.parallel and place in tree.path(state))


def matching(
    runtime: Runtime,
    kind: RunKind | None,
    name: str | None = None,
    status: str | None = None,
    state: str | None = None,
    version: str | None = None,
) -> listing.Filter:
    """A filter in the user's terms: each kind's own statuses, and a workflow's steps as states."""
    _check_kind(runtime, kind)
    known = dict.fromkeys(each.value for own in runtime.kinds_like(kind) for each in own.statuses)
    wanted = None if status is None else checks.one_of(status, known, "status")

    def matches(definition: Definition, at: str, stored: StateMachineStatus) -> bool:
        own = runtime.kinds[definition.kind]
        return (
            kind in (None, own.name)
            and name in (None, definition.name)
            and version in (None, definition.version)
            and (wanted is None or wanted == own.status(definition, at, stored))
            and (state is None or _may_be_in(state, definition, own.place(definition, at)))
        )

    return matches


async def find_runs(
    runtime: Runtime,
    kind: RunKind | None,
    name: str | None,
    status: str | None,
    filters: RunFilters,
    limit: int,
    cursor: str | None,
) -> Page[listing.Listed]:
    search = to_search(kind, name, filters)
    wanted = matching(runtime, kind, name, status, search.state, search.version)
    return await finding.page(runtime, wanted, search, limit, cursor)


class RunCalls(Calls):
    def get_run(self, run_id: str, *, kind: RunKind | None = None) -> Run:
        """The machine or workflow that has this id. Does no I/O.

        With a `kind`, each call on a run of the other kind raises `RunNotFound`.
        """
        _check_kind(self._runtime, kind)
        return Run(self._runtime, run_id, kind)

    async def archive_info(self) -> ArchiveInfo:
        """Whether this process reaches the archive, its size, and its backlog."""
        from queuety_async.kernel.runs.archive_info import archive_info

        return await archive_info(self._runtime.store)

    async def import_run(self, bundle: bytes) -> str:
        """Store a run that `export` gave, which goes on from there, and return its id."""
        from queuety_async.kernel.runs import moving

        return await moving.import_run(self._runtime, bundle)

    async def list_runs(
        self,
        kind: RunKind | None = None,
        name: str | None = None,
        status: str | None = None,
        *,
        limit: int = 50,
        cursor: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> Page[RunRow]:
        """Newest first. `state` is a machine's state or a workflow's step."""
        runtime = self._runtime
        page = await find_runs(runtime, kind, name, status, filters, limit, cursor)
        return Page((statuses.to_run_row(runtime, *listed) for listed in page), page.cursor)
