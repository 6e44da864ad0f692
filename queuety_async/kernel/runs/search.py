"""Check the filters of a listing, and say which runs pass them."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

import msgspec

from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, ids, indexing, values
from queuety_async.model.errors import InvalidValue
from queuety_async.model.table import Definition, read_definition
from queuety_async.store.operations import finding
from queuety_async.store.operations.views import RunView

_EPOCH = datetime.fromtimestamp(0, UTC)
# The most that a stamp can hold.
_LATEST_MS = 10**13


class RunFilters(TypedDict, total=False):
    """What `list_runs`, `list_machines` and `list_workflows` all take. A run must pass each."""

    where: Mapping[str, Any] | None
    state: str | None
    version: str | None
    parent: str | None
    key: str | None
    key_prefix: str | None
    created_after: datetime | None
    created_before: datetime | None
    entered_before: datetime | None


class Search(msgspec.Struct, frozen=True):
    """The filters as checked. `where` has values as text, and times are in milliseconds."""

    kind: str | None = None
    name: str | None = None
    where: dict[str, str] = {}
    state: str | None = None
    version: str | None = None
    parent: str | None = None
    key: str | None = None
    key_prefix: str | None = None
    created_after: float | None = None
    created_before: float | None = None
    entered_before: float | None = None

    def is_about(self, kind: str, name: str) -> bool:
        return self.kind in (None, kind) and self.name in (None, name)

    def is_indexed_in(self, definition: Definition) -> bool:
        return all(key in definition.index_by for key in self.where)

    def admits(self, view: RunView, definition: Definition) -> bool:
        """By what a run's bucket does not show."""
        key, started = statuses.idempotency_key(view), statuses.started_ms(view)
        indexed = indexing.indexed_values(definition, view.parts) if self.where else {}
        entered_ms = view.entered_ms
        if view.chart and self.state:
            if self.state not in view.chart.visits:
                return False
            entered_ms = view.chart.entered_ms[self.state]
        return (
            self.parent in (None, view.parent)
            and self.key in (None, key)
            and (key or "").startswith(self.key_prefix or "")
            and (self.created_after is None or started >= self.created_after)
            and (self.created_before is None or started < self.created_before)
            and (self.entered_before is None or entered_ms < self.entered_before)
            and all(
                k in indexed and indexing.as_text(indexed[k]) == v for k, v in self.where.items()
            )
        )


def _where(where: object, what: str) -> dict[str, str]:
    if not isinstance(where, Mapping):
        raise InvalidValue(f"where takes a dict of keys and values, not {checks.shown(where)}.")
    texts = {}
    for key, value in values.as_object(where, what).items():
        if not indexing.is_indexable(json := codec.text(value, what)):
            raise indexing.refusal(key, json, what)
        texts[key] = indexing.as_text(codec.decode(json))
    return texts


def _time_ms(value: object, what: str) -> float:
    return min(max((checks.zoned(value, what) - _EPOCH) / timedelta(milliseconds=1), 0), _LATEST_MS)


def _run_id(value: object, what: str) -> object:
    if ids.shard_of(value) is None:
        raise InvalidValue(f"{what} must be the id of a run, not {checks.shown(value)}.")
    return value


_CHECKS = {
    "where": _where,
    "parent": _run_id,
    **dict.fromkeys(("state", "version"), checks.name),
    **dict.fromkeys(("key", "key_prefix"), checks.key),
    **dict.fromkeys(("created_after", "created_before", "entered_before"), _time_ms),
}


def to_search(kind: str | None, name: str | None, filters: RunFilters) -> Search:
    for unknown in filters.keys() - _CHECKS.keys():
        raise TypeError(
            f"a listing has no filter {unknown!r}.{checks.near_match(unknown, _CHECKS)}"
        )
    checked: dict[str, Any] = {k: _CHECKS[k](v, k) for k, v in filters.items() if v is not None}
    return Search(kind, None if name is None else checks.name(name, "name"), **checked)


def _advice(word: str, known: Collection[str], otherwise: str) -> str:
    known = sorted(known)
    return checks.near_match(word, known) or (
        f" There are: {checks.listed(known[:20])}." if known else otherwise
    )


def _mistake(runtime: Runtime, search: Search, definitions: Iterable[Definition]) -> str | None:
    about = [each for each in definitions if search.is_about(each.kind, each.name)]
    subject = (search.kind or "machine or workflow") + (f" {search.name!r}" if search.name else "")
    key_sets = [set(each.index_by) for each in about]
    key_sets += (keys for owner, keys in runtime.indexed_keys.items() if search.is_about(*owner))
    indexed = set[str]().union(*key_sets)
    for key in search.where.keys() - indexed:
        advice = _advice(key, indexed, f" Add .index_by({key!r}) to its builder.")
        return f"where has {key!r}, which no {subject} indexes.{advice}"
    if search.where and not any(search.where.keys() <= keys for keys in key_sets):
        return f"no {subject} indexes all of {checks.listed(search.where)}."
    if about and search.state:
        places = {runtime.kinds[each.kind].place(each, at) for each in about for at in each.by_name}
        if search.state not in places:
            advice = _advice(search.state, [*filter(None, places)], "")
            return f"no {subject} has a state or step {search.state!r}.{advice}"
    return None


async def known_definitions(runtime: Runtime) -> list[Definition]:
    """All that this process has built or that Redis holds, whether or not a run has them."""
    known = [*runtime.compiled.values(), *(each.build() for each in runtime.builders.values())]
    for documents in await asyncio.gather(*map(finding.stored_documents, runtime.store.shards)):
        known += map(read_definition, documents)
    return known


async def check_spelling(runtime: Runtime, search: Search, in_use: Iterable[Definition]) -> None:
    """Refuse a state or a key that no definition has, in Redis or in this process."""
    known = [each for each in in_use if search.is_about(each.kind, each.name)]
    if not (search.where or search.state) or (known and not _mistake(runtime, search, known)):
        return
    if mistake := _mistake(runtime, search, known + await known_definitions(runtime)):
        raise InvalidValue(mistake)
