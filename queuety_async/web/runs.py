"""What the routes for `/runs`, `/machines` and `/workflows` share."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from queuety_async import InvalidValue
from queuety_async.model import checks
from queuety_async.model.enums import RunKind
from queuety_async.web.messages import Request

KINDS: tuple[RunKind, ...] = ("machine", "workflow")
_WHERE = "where."


class Listing(msgspec.Struct):
    """The filters of a list of runs, beside each `where.KEY`. Only `/runs` has `kind`."""

    limit: int = 50
    kind: RunKind | None = None
    status: str | None = None
    name: str | None = None
    state: str | None = None
    version: str | None = None
    parent: str | None = None
    key: str | None = None
    key_prefix: str | None = None
    created_after: datetime | None = None
    created_before: datetime | None = None
    entered_before: datetime | None = None
    cursor: str | None = None


def _where(query: Mapping[str, str]) -> dict[str, str]:
    """One that is empty or misshapen is never dropped, since that would list everyone's runs."""
    given = {name: value for name, value in query.items() if name.startswith("where")}
    for name in given:
        if not name.startswith(_WHERE):
            raise InvalidValue(f"write {_WHERE}KEY=VALUE, not {checks.shown(name)}.")
    return {name.removeprefix(_WHERE): value for name, value in given.items()}


def filters_of(request: Request) -> dict[str, Any]:
    """The arguments of `list_runs`. One that says whose runs is kept if empty, and so refused."""
    whose = {name: request.query.get(name) for name in ("key", "key_prefix", "parent")}
    return request.arguments(Listing) | whose | {"where": _where(request.query)}
