"""The hooks by which a step saves what is paid for, and gives the agent its approvals."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError

from queuety_async import Context, InvalidValue, Permanent
from queuety_async.integrations.pydantic_ai import history

Handler: TypeAlias = Callable[[Any], Awaitable[Any]]

_key: ContextVar[str] = ContextVar("idempotency_key")


def idempotency_key() -> str:
    """In a tool, a key that is the same each time this call is tried, and no other call's."""
    if key := _key.get(None):
        return key
    raise InvalidValue("idempotency_key() is for a tool that a session calls.")


class Turn(msgspec.Struct, omit_defaults=True):
    """`state["turn"]`. The last four are of the response whose calls are being answered."""

    usage: dict[str, Any] = {}
    tool_retries: dict[str, int] = {}
    output_retries: int = 0
    visit: int = 0
    answers: dict[str, bool | str] = {}  # True, or why the call was denied.
    results: dict[str, Any] = {}
    emitted: list[str] = []


class Unanswered(Exception):
    """Leaves the agent's run, with the calls that wait for an approval."""


@dataclass
class Saving(AbstractCapability[Any]):
    """`calls` has the ids of the response's tool calls. `tokens` is None while it is unknown."""

    attempt: Context
    turn: Turn
    calls: list[str] = field(default_factory=list)
    tokens: int | None = 0
    running: set[asyncio.Future[None]] = field(default_factory=set)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Handler
    ) -> Any:
        async def request() -> Any:
            self.tokens = None
            response: ModelResponse = await handler(request_context)
            self.tokens, seen = response.usage.total_tokens or None, set()
            for position, call in enumerate(response.tool_calls):
                # Some servers repeat an id, and one answer would then approve two calls.
                call.tool_call_id += f"_{position}" if call.tool_call_id in seen else ""
                seen.add(call.tool_call_id)
            return history.dump([response])

        return history.load(await self.attempt.once("response", request))[0]

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Handler, **_: Any
    ) -> Any:
        if call.tool_call_id not in self.calls:  # Made by another tool, whose result is saved.
            return await handler(args)
        if call.tool_call_id in self.turn.answers and not ctx.tool_call_approved:
            raise ApprovalRequired  # A denial holds even if the tool has since stopped asking.
        position = self.calls.index(call.tool_call_id)
        results, key = self.turn.results, f"tool {position}"
        self.running.add(done := asyncio.get_running_loop().create_future())
        try:
            try:
                if key not in results:
                    _key.set(f"{self.attempt.run_id}.v{self.turn.visit}.{position}")
                    results[key] = await self.attempt.once(key, _outcome, call, handler, args)
            finally:
                done.set_result(None)
        except Exception:
            # The agent would cancel the others, and they would then be paid for twice.
            await asyncio.wait(self.running)
            raise
        returned, refusal = history.load(results[key], history.OUTCOME)
        if refusal:
            raise (ToolRetryError if refusal.outcome == "retried" else ToolFailedError)(refusal)
        return returned.return_value if returned == ToolReturn(returned.return_value) else returned

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        for call in requests.calls:
            raise Permanent(f"{call.tool_name} defers its result, which a session cannot wait for.")
        asking = {call.tool_call_id: call for call in requests.approvals}
        answers = {key: self.turn.answers.get(key) for key in self.calls if key in asking}
        if None in answers.values():
            raise Unanswered(
                history.named(asking[key])
                | {"args": requests.validated_args[key], "metadata": requests.metadata.get(key)}
                for key, answer in answers.items()
                if answer is None
            )
        return requests.build_results(
            approvals={key: a is True or ToolDenied(str(a)) for key, a in answers.items()}
        )


async def _outcome(call: ToolCallPart, handler: Handler, args: Any) -> Any:
    returned = refusal = None
    try:
        value = await handler(args)
        returned = value if isinstance(value, ToolReturn) else ToolReturn(value)
    except ToolRetryError as error:
        refusal = error.tool_retry
    except ToolFailedError as error:
        refusal = error.tool_failed
    try:
        return history.dump((returned, refusal), history.OUTCOME)
    except ValueError as error:
        raise Permanent(f"the result of {call.tool_name} is not JSON: {error}") from error
