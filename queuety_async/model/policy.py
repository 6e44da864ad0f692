"""How a job, action or step is run: its queue, retries, timeout and the resources it takes."""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import msgspec

from queuety_async.model import checks, limits
from queuety_async.model.checks import Duration, Error
from queuety_async.model.enums import Priority
from queuety_async.model.errors import DefinitionError, InvalidValue

DEFAULT_QUEUE = "default"
DEFAULT_ATTEMPTS = 3
DEFAULT_TIMEOUT_MS = 3_600_000
_LONGEST_BACKOFF_MS = 3_600_000

Cost: TypeAlias = float | Mapping[str, float]
Backoff: TypeAlias = Literal["exponential", "linear", "fixed"] | Duration | Sequence[Duration]


class Options(TypedDict, total=False):
    """What `@app.job`, `@app.action` and a handler's `config()` may set."""

    queue: str
    priority: Priority | Literal["low", "normal", "high", "urgent"]
    max_attempts: int
    backoff: Backoff
    timeout: Duration
    concurrency_group: str | Sequence[str]
    concurrency_limit: int | Mapping[str, int]
    cost_units: Cost | Callable[..., Cost]


class HandlerOptions(Options, total=False):
    """Those that only a handler's own declaration may set."""

    retry_on: type[BaseException] | Sequence[type[BaseException]]
    aliases: Sequence[str]


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    """Checked options. None leaves the choice to the next level: a builder, or the default."""

    queue: str | None = None
    priority: Priority | None = None
    max_attempts: int | None = None
    backoff: str | tuple[int, ...] | None = None
    timeout_ms: int | None = None
    groups: tuple[str, ...] | None = None
    limit: int | dict[str, int] | None = None
    cost: Any = None

    def over(self, base: "Policy") -> "Policy":
        chosen = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        return msgspec.structs.replace(base, **chosen)

    def storable(self) -> "Policy":
        """Without a cost function, which stays in the code."""
        return msgspec.structs.replace(self, cost=None) if callable(self.cost) else self

    def as_options(self) -> dict[str, Any]:
        """Under the names, and in the units, that users declare."""
        one_group = self.groups and len(self.groups) == 1
        delays = self.backoff if isinstance(self.backoff, tuple) else ()
        options = {
            "queue": self.queue,
            "priority": self.priority,
            "max_attempts": self.max_attempts,
            "backoff": [delay / 1000 for delay in delays] or self.backoff,
            "timeout": self.timeout_ms and self.timeout_ms / 1000,
            "concurrency_group": self.groups and (self.groups[0] if one_group else [*self.groups]),
            "concurrency_limit": self.limit,
            "cost_units": self.cost,
        }
        return {name: value for name, value in options.items() if value is not None}

    def template_keys(self) -> list[str]:
        return [key for group in self.groups or () for key in keys_in(group)]

    def retry_delay_ms(self, failures: int, jitter: float) -> int:
        """The pause after that many failed attempts. `jitter` is a random number in [0, 1)."""
        if isinstance(self.backoff, tuple):
            return self.backoff[min(failures, len(self.backoff)) - 1]
        if self.backoff == "fixed":
            return 1000
        seconds = failures if self.backoff == "linear" else 2 ** min(failures - 1, 20)
        return round(min(seconds * 1000, _LONGEST_BACKOFF_MS) * (1 + jitter / 4))


class Need(NamedTuple):
    """What one attempt takes from one budget. A `limit` of 0 is none."""

    budget: str
    cost: int
    limit: int


def group_budget(group: str) -> str:
    return f"group:{group}"


def queue_budget(queue: str) -> str:
    return f"queue:{queue}"


def keys_in(template: str) -> list[str]:
    return [key for _, key, _, _ in string.Formatter().parse(template) if key is not None]


def checked_template(template: object, owner: str, option: str = "concurrency_group") -> str:
    checked = checks.name(template, f"the {option} of {owner}", DefinitionError)
    try:
        plain = all(
            key is None or (key.isidentifier() and not (style or conversion))
            for _, key, style, conversion in string.Formatter().parse(checked)
        )
    except ValueError:
        plain = False
    if not plain:
        raise DefinitionError(
            f"the {option} {checked!r} of {owner} is not a valid template. Name a key in "
            "braces, as in 'tenant:{tenant_id}', and write a literal brace twice."
        )
    return checked


def _backoff(value: Any, what: str) -> str | tuple[int, ...]:
    if isinstance(value, str):
        if value not in ("exponential", "linear", "fixed"):
            raise DefinitionError(
                f"{what} must be 'exponential', 'linear', 'fixed', a duration or a list of "
                f"durations, not {value!r}."
            )
        return value
    delays = value if isinstance(value, Sequence) and value else [value]
    return tuple(checks.milliseconds(delay, what, DefinitionError) for delay in delays)


def cost_units(value: object, what: str, error: Error = InvalidValue) -> int:
    if isinstance(value, float) and math.isfinite(value):
        value = math.ceil(value)
    return checks.count(value, what, error, least=0, most=limits.COST_UNITS)


def _each(value: Any, check: Callable[[Any], int]) -> int | dict[str, int]:
    if isinstance(value, Mapping):
        return {group: check(number) for group, number in value.items()}
    return check(value)


def to_policy(options: Mapping[str, Any], owner: str) -> Policy:
    """Check the options declared for `owner`, which is a phrase such as "job 'send_email'"."""
    error = DefinitionError
    chosen: dict[str, Any] = {}
    for option, value in options.items():
        what = f"{option} of {owner}"
        if option not in Options.__annotations__:
            hint = checks.near_match(option, HandlerOptions.__annotations__)
            if option in HandlerOptions.__annotations__:
                hint = " It belongs where the handler is declared."
            hint = hint or f" The options are {checks.listed(Options.__annotations__)}."
            raise error(f"{owner} has no option {option!r}.{hint}")
        match option:
            case _ if value is None:
                pass
            case "queue":
                chosen["queue"] = checks.name(value, what, error)
            case "priority":
                chosen["priority"] = checks.choice(value, Priority, what, error)
            case "max_attempts":
                chosen["max_attempts"] = checks.count(value, what, error)
            case "backoff":
                chosen["backoff"] = _backoff(value, what)
            case "timeout":
                chosen["timeout_ms"] = checks.milliseconds(value, what, error, least=1)
            case "concurrency_group":
                several = value if isinstance(value, list | tuple) else [value]
                chosen["groups"] = tuple(checked_template(group, owner) for group in several)
            case "concurrency_limit":
                chosen["limit"] = _each(value, lambda n: checks.count(n, what, error))  # noqa: B023
            case "cost_units" if callable(value):
                chosen["cost"] = value
            case "cost_units":
                chosen["cost"] = _each(value, lambda n: cost_units(n, what, error))  # noqa: B023
    return Policy(**chosen)


def check_resources(policy: Policy, owner: str) -> None:
    """Check that limits and costs name the groups that the policy has."""
    groups = policy.groups or ()
    if policy.limit is not None and not groups:
        raise DefinitionError(f"{owner} has a concurrency_limit but no concurrency_group.")
    for by_group in (policy.limit, policy.cost):
        for group in by_group if isinstance(by_group, dict) else ():
            if group not in groups:
                raise DefinitionError(
                    f"{owner} gives a limit or cost for {group!r}, which is not one of its "
                    f"concurrency groups.{checks.near_match(str(group), groups)}"
                )


def fill(template: str, values: Mapping[str, Any]) -> str:
    """The group that a template names for these arguments or this state."""
    try:
        group = template.format_map(values)
    except KeyError as missing:
        raise InvalidValue(
            f"the concurrency_group {template!r} needs the key {missing}, which is not there."
        ) from None
    return checks.key(group, f"the group that {template!r} gives")


def needs(policy: Policy, values: Mapping[str, Any], cost: Cost | None) -> tuple[Need, ...]:
    """What an attempt takes from its groups. Costs and limits are keyed by template or name."""
    found: dict[str, Need] = {}
    unused = set(cost) if isinstance(cost, Mapping) else set()
    for template in policy.groups or ():
        group = fill(template, values)
        unused -= {template, group}
        units = cost.get(template, cost.get(group)) if isinstance(cost, Mapping) else cost
        limit = policy.limit.get(template) if isinstance(policy.limit, dict) else policy.limit
        charged = 1 if units is None else cost_units(units, f"the cost for {group!r}")
        found[group] = Need(group_budget(group), charged, limit or 0)
    if unused:
        raise InvalidValue(f"a cost was given for {checks.listed(unused)}, not among the groups.")
    return tuple(found.values())
