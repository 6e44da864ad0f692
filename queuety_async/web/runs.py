"""Machines and workflows behind one face, since their calls differ only in name."""

import contextlib
from typing import Any, Literal, TypeAlias

import msgspec

from queuety_async import InvalidValue, NotFound, Queuety

Kind: TypeAlias = Literal["machine", "workflow"]
KINDS: tuple[Kind, ...] = ("machine", "workflow")


class Listing(msgspec.Struct):
    """The filters of a list of runs. Only machines have `state`."""

    limit: int = 50
    status: str | None = None
    name: str | None = None
    state: str | None = None
    version: str | None = None
    cursor: str | None = None


class Run:
    def __init__(self, app: Queuety, kind: str, run_id: str) -> None:
        self.app = app
        self.kind = kind
        self.id = run_id

    def read(self, what: str, *args: Any, **options: Any) -> Any:
        """`read("timeline")` calls `machine_timeline` or `workflow_timeline`."""
        return getattr(self.app, f"{self.kind}_{what}")(self.id, *args, **options)

    async def control(self, verb: str, *args: Any) -> Any:
        return await getattr(self.app, f"{verb}_{self.kind}")(self.id, *args)

    async def status(self) -> Any:
        status = await self.read("status")
        if status is None:
            raise _unknown(self.kind, self.id)
        return status


async def any_run(app: Queuety, run_id: str) -> Run:
    """The machine or workflow that has this id."""
    return Run(app, (await app.machine_definition(run_id)).kind, run_id)


async def run_of_kind(app: Queuety, kind: str, run_id: str) -> Run:
    """Some calls for machines also take a workflow's id, which `authorize` may not expect."""
    with contextlib.suppress(NotFound):
        if (run := await any_run(app, run_id)).kind == kind:
            return run
    raise _unknown(kind, run_id)


def _unknown(kind: str, run_id: str) -> NotFound:
    return NotFound(f"no {kind} has the id {run_id[:100]!r}.")


async def list_runs(app: Queuety, kind: str, listing: Listing) -> Any:
    filters = {k: v for k, v in msgspec.structs.asdict(listing).items() if v is not None}
    if kind == "workflow" and listing.state:
        raise InvalidValue("workflows are filtered by status, name and version, not by state.")
    return await getattr(app, f"list_{kind}s")(**filters)
