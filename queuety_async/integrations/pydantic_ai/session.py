"""The session's graph, and how a step's failure is retried."""

import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, get_args

from pydantic_ai import UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import is_non_retryable
from pydantic_ai.exceptions import (
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelRequestRejectedError,
)

from queuety_async import Context, DefinitionError, MachineBuilder, Permanent, Queuety, RetryAfter
from queuety_async.integrations.pydantic_ai import events, history
from queuety_async.integrations.pydantic_ai.events import State
from queuety_async.integrations.pydantic_ai.steps import Step

OnBusy: TypeAlias = Literal["queue", "interrupt", "reject"]

_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 5, 3600


def agent_session(
    app: Queuety,
    agent: AbstractAgent[Any, Any],
    *,
    name: str,
    deps: Callable[[Any, State], Any] | None = None,
    on_busy: OnBusy = "queue",
    approval_timeout: float | timedelta | str = timedelta(days=1),
    usage_limits: UsageLimits | None = None,
    stream: bool = True,
    concurrency_group: str | Sequence[str] = (),
    concurrency_limit: int | dict[str, int] | None = None,
    cost_units: int | Callable[..., float] = history.estimate,
    **options: Any,
) -> MachineBuilder:
    """A machine that holds a conversation with `agent`. The builder is left at the state `idle`.

    `deps` makes the agent's deps of what the lifespan yielded and the session's state. The budget
    options are for each model request. Other `options` of an action are for tool calls too.
    """
    if on_busy not in get_args(OnBusy):
        raise DefinitionError(f"on_busy must be queue, interrupt or reject, not {on_busy!r}.")
    groups = [concurrency_group] if isinstance(concurrency_group, str) else [*concurrency_group]
    groups = groups or [f"model:{name}"]
    # A provider's limit is on all tenants, so a 429 holds a group that they share.
    shared = ([group for group in groups if "{" not in group] or groups)[-1]
    budgets: State = {"concurrency_limit": concurrency_limit, "cost_units": cost_units}

    async def take(step: Step) -> State:
        given = deps(step.ctx.deps, step.state) if deps else step.ctx.deps
        given = await given if inspect.isawaitable(given) else given
        try:
            return await step.take(agent, given, usage_limits)
        except Exception as error:
            refused = isinstance(error, ModelRequestRejectedError | ModelQuotaExceededError)
            if refused or is_non_retryable(error):
                raise Permanent(f"{type(error).__name__}: {error}") from error
            raise

    @app.action(name=f"{name}.think", concurrency_group=groups, **budgets, **options)
    async def think(state: State, ctx: Context) -> State:
        step = Step(ctx, state, stream)
        try:
            return await take(step)
        except Exception as error:
            # A model with fallbacks raises the errors of them all.
            cause = error.__cause__ if isinstance(error, Permanent) else error
            causes: Sequence[Any] = getattr(cause, "exceptions", [cause])
            if all(isinstance(each, ModelHTTPError) and not each.in_stream for each in causes):
                step.saving.tokens = step.saving.tokens or 0
            if cause is error and all(map(_is_rate_limit, causes)):
                seconds = min(each.retry_after or _HOLD_SECONDS for each in causes)
                raise RetryAfter(min(seconds, _LONGEST_HOLD_SECONDS), group=shared) from error
            raise
        finally:
            if step.saving.tokens is not None:
                ctx.settle(step.saving.tokens)

    @app.action(name=f"{name}.act", **options)
    async def act(state: State, ctx: Context) -> State:
        return await take(Step(ctx, state, stream))

    def in_a_turn(builder: MachineBuilder) -> MachineBuilder:
        builder = builder.on("stop", "idle", interrupt=True, update=events.stop_turn)
        builder = builder.on("close", "closed", interrupt=True, update=events.stop_turn)
        if on_busy == "interrupt":
            return builder.on("message", "thinking", interrupt=True, update=events.replace_turn)
        return builder.defer("message") if on_busy == "queue" else builder

    def at_work(builder: MachineBuilder, action: Any, event: str, target: str) -> MachineBuilder:
        builder = builder.action(action).on_error("recovering").on("answered", "idle")
        return in_a_turn(builder.on(event, target).on("continued", "thinking"))

    events.register(app)
    builder = app.machine(name).initial("idle")
    builder = at_work(builder.state("thinking"), think, "called", "acting")
    builder = at_work(builder.state("acting"), act, "asked", "awaiting_approval")
    builder = in_a_turn(builder.state("awaiting_approval").after(approval_timeout, "acting"))
    for event in ("approve", "deny"):
        for target, guard in (("acting", events.answers_all), (None, events.is_open)):
            builder = builder.on(event, target, guard, update=events.answer, require_visit=True)
    builder = builder.state("recovering").action(events.recover).on("recovered", "idle")
    builder = builder.defer("message", "close").state("closed", "completed")
    builder = builder.state("idle").on("message", "thinking", update=events.start_turn)
    return builder.on("stop", None).on("close", "closed")


def _is_rate_limit(error: BaseException) -> bool:
    """A model of the user's own may give only the status."""
    has_status = type(error) is ModelHTTPError and error.status_code == 429
    return has_status or isinstance(error, ModelRateLimitError)
