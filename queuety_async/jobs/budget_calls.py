"""The app's calls for setting and reading budgets."""

import math
from collections import Counter
from typing import Any

from msgspec import UNSET, UnsetType

from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runtime import Calls
from queuety_async.model import checks, limits
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.job_records import BudgetUsage
from queuety_async.model.policy import group_budget, queue_budget
from queuety_async.model.records import moment
from queuety_async.store.operations import budgets, queues


def _budget_name(group: str | None, queue: str | None) -> str:
    if (group is None) == (queue is None):
        raise DefinitionError("a budget is for either group= or queue=; give exactly one.")
    if group is not None:
        name = checks.key(group, "the group", DefinitionError)
    else:
        name = checks.name(queue, "the queue", DefinitionError)
    if "*" in (name[:-1] if group is not None else name):
        raise DefinitionError(f"in {name!r}: a * may only end a group, as in 'tenant:*'.")
    return queue_budget(name) if group is None else group_budget(name)


def _amount(value: Any, what: str) -> float:
    if not isinstance(value, int | float) or not 0 < value <= limits.COST_UNITS or value is True:
        raise DefinitionError(f"{what} must be a number above 0, not {checks.shown(value)}.")
    return float(value)


def _to_usage(budget: budgets.Budget, blocked: int, now_ms: int) -> BudgetUsage:
    kind, name = budget.name.split(":", 1)
    held = budget.held_until if (budget.held_until or 0) > now_ms else None
    return BudgetUsage(
        group=name if kind == "group" else None,
        queue=name if kind == "queue" else None,
        concurrency=budget.concurrency or budget.limit,
        max_cost_units=budget.max_cost_units,
        rate=budget.rate,
        per=budget.per_ms and budget.per_ms / 1000,
        burst=budget.burst,
        running=budget.running,
        cost_units=budget.cost,
        tokens=None if budget.tokens is None else math.floor(budget.tokens * 1000) / 1000,
        waiting=budget.waiting,
        blocked=blocked,
        held_until=moment(held) if held else None,
    )


class BudgetCalls(Calls):
    async def set_budget(
        self,
        *,
        group: str | None = None,
        queue: str | None = None,
        concurrency: int | UnsetType | None = UNSET,
        max_cost_units: int | UnsetType | None = UNSET,
        rate: float | UnsetType | None = UNSET,
        per: Duration | UnsetType | None = UNSET,
        burst: float | UnsetType | None = UNSET,
    ) -> None:
        """Set the limits that the call names, across all workers. None removes one.

        `rate` cost units are added every `per` (a second by default) to a bucket that holds
        `burst` (by default `rate`). A group that ends in `*` limits each match on its own.
        """
        name, error = _budget_name(group, queue), DefinitionError
        if rate is None:
            per = burst = None
        asked = {
            "concurrency": (concurrency, lambda n: checks.count(n, "concurrency", error)),
            "max_cost_units": (max_cost_units, lambda n: checks.count(n, "max_cost_units", error)),
            "rate": (rate, lambda n: _amount(n, "rate")),
            "per_ms": (per, lambda n: checks.milliseconds(n, "per", error, least=1)),
            "burst": (burst, lambda n: _amount(n, "burst")),
        }
        changes = {
            limit: value is not None and check(value)  # type: ignore[no-untyped-call]
            for limit, (value, check) in asked.items()
            if value is not UNSET
        }
        if not changes:
            raise error("name a limit to set: concurrency, max_cost_units, or rate and per.")
        shards = self._runtime.store.shards
        limited = await budgets.set_limits(shards[0], name, changes)
        if limited is None:
            raise error("per and burst describe a token bucket, so they need a rate.")
        with Partly(done=True) as partly:
            if queue is not None:
                await partly.gather(queues.flag(s, queue, "budgeted", limited) for s in shards)
            elif name.endswith("*"):
                in_use = await budgets.names(shards[0], "usage")
                await budgets.serve(shards[0], [n for n in in_use if n.startswith(name[:-1])])

    async def delete_budget(self, *, group: str | None = None, queue: str | None = None) -> None:
        """Remove all the limits of a group or a queue."""
        await self.set_budget(
            group=group, queue=queue, concurrency=None, max_cost_units=None, rate=None
        )

    async def budget_usage(
        self, *, group: str | None = None, queue: str | None = None
    ) -> BudgetUsage:
        """The limits of a group or a queue, what is in use, and how much work waits."""
        name = _budget_name(group, queue)
        return (await self._usage([name], await self._blocked(name)))[0]

    async def list_budgets(self, *, search: str = "", limit: int = 1000) -> list[BudgetUsage]:
        """Those that hold up the most come first, then those with limits, then others in use.

        With `search`, only those whose names contain it, in any case.
        """
        checks.count(limit, "limit")
        if not isinstance(search, str):
            raise InvalidValue(f"search must be text, not {checks.shown(search)}.")
        shard, blocked = self._runtime.store.shards[0], await self._blocked()
        limited, used = await budgets.names(shard, "limits"), await budgets.names(shard, "usage")
        ranked = [name for name, _ in blocked.most_common()] + sorted(limited) + sorted(used)
        names = [n for n in dict.fromkeys(ranked) if search.lower() in n.partition(":")[2].lower()]
        return await self._usage(names[:limit], blocked)

    async def _blocked(self, name: str | None = None) -> Counter[str]:
        lengths = Counter[str]()
        for each in await budgets.blocked(self._runtime.store.shards[0], name):
            lengths[each.budget] += each.length
        return lengths

    async def _usage(self, names: list[str], blocked: Counter[str]) -> list[BudgetUsage]:
        shard = self._runtime.store.shards[0]
        found = await budgets.read(shard, names)
        return [_to_usage(each, blocked[each.name], shard.now_ms) for each in found]
