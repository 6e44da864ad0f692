"""One visit's share of an agent's run: a model request, or the tool calls of one response.

Each step resumes the agent from the stored history, so nothing is replayed and no code has to be
deterministic. What the agent counts during a run is carried from step to step in a `Turn`.
"""

import asyncio
from dataclasses import replace
from typing import Any

import anyio
import msgspec
from pydantic import TypeAdapter
from pydantic_ai import AgentRun, CallToolsNode, ModelRequestNode, RunUsage, UsageLimits
from pydantic_ai import messages as said
from pydantic_ai.agent import AbstractAgent

from queuety_async import REMOVE, Context
from queuety_async.integrations.pydantic_ai import history
from queuety_async.integrations.pydantic_ai.saving import Saving, Turn, Unanswered

_USAGE, _ANY = TypeAdapter(RunUsage), TypeAdapter[Any](Any)
_GATHER_SECONDS = 0.03


class Step:
    def __init__(self, ctx: Context, state: dict[str, Any], streams: bool) -> None:
        self.ctx, self.state, self.streams, self.unsent = ctx, state, streams, ""
        self.turn = msgspec.convert(state.get("turn", {}), Turn)
        self.saving = Saving(ctx, self.turn)
        for call in state.get("approvals", ()):
            self.turn.answers[call["tool_call_id"]] = "No one approved the call in time."

    async def take(
        self, agent: AbstractAgent[Any, Any], deps: Any, limits: UsageLimits | None
    ) -> dict[str, Any]:
        """The action's result."""
        turn, stored = self.turn, self.state["messages"]
        before, usage = history.load(stored), history.load(turn.usage, _USAGE)
        prompt = next(filter(None, map(history.prompts, reversed(stored))), [None])[-1]
        async with agent.iter(
            message_history=await _with_system_prompt(agent, before, deps, prompt),
            conversation_id=self.ctx.run_id,
            deps=deps,
            usage=usage,
            usage_limits=limits,
            capabilities=[self.saving],
            infer_name=False,
        ) as run:
            run.ctx.deps.prompt, run.ctx.state.output_retries_used = prompt, turn.output_retries
            run.ctx.state.run_step = usage.requests
            node = await run.next(run.next_node)  # type: ignore[arg-type]
            run.ctx.deps.prompt = prompt
            try:
                event, unseen = await self._advance(run, node)
            except Unanswered as waiting:
                return {"approvals": [*waiting.args[0]], "turn": turn, "_event": "asked"}
            messages = history.change(before, run.all_messages() + unseen)
            counts = history.dump(run.usage, _USAGE), turn.tool_retries
            following = Turn(*counts, run.ctx.state.output_retries_used, self.ctx.visit)
        updates = {"messages": messages, "turn": following, "approvals": [], "_event": event}
        if run.result is not None:
            updates |= {"output": history.dump(run.result.output, _ANY), "turn": REMOVE}
        return updates

    async def _advance(self, run: AgentRun[Any, Any], node: Any) -> tuple[str, list[Any]]:
        """Go as far as the next step. Returns the event, and what the model has yet to see."""
        if isinstance(node, ModelRequestNode):
            node = await self._request(run, node)
            if isinstance(node, CallToolsNode) and node.model_response.tool_calls:
                return "called", []
        if isinstance(node, CallToolsNode):
            node = await self._call_tools(run, node)
        if not isinstance(node, ModelRequestNode):
            return "answered", []
        ends = {
            (p.tool_name, p.outcome) for p in node.request.parts if p.part_kind == "tool-return"
        }
        retries = self.turn.tool_retries
        self.turn.tool_retries = {k: n for k, n in retries.items() if (k, "success") not in ends}
        self.turn.tool_retries |= {k: retries.get(k, 0) + 1 for k, end in ends if end == "retried"}
        enqueued = [message for each in run.pending_messages for message in each.messages]
        return "continued", [node.request, *enqueued]

    async def _request(self, run: AgentRun[Any, Any], node: ModelRequestNode[Any, Any]) -> Any:
        writer: asyncio.Task[None] | None = None
        ended = asyncio.Event()
        if self.streams:
            try:
                async with node.stream(run.ctx) as events:
                    async for event in events:
                        self.unsent += _text_of(event)
                        # A writer that has failed raises here, which ends the request.
                        if self.unsent and (not writer or (writer.done() and not writer.result())):
                            writer = asyncio.create_task(self._write(ended))
            finally:
                # Also after an error, for what came before it is the partial reply.
                ended.set()
                if writer:
                    await writer
        following = await run.next(node)
        if not writer and isinstance(following, CallToolsNode) and following.model_response.text:
            await self.ctx.chunk(following.model_response.text)
        return following

    async def _write(self, ended: asyncio.Event) -> None:
        """Text gathers between writes, so neither a slow link nor a fast model makes a backlog."""
        while text := self.unsent:
            self.unsent = ""
            await self.ctx.chunk(text)
            with anyio.move_on_after(_GATHER_SECONDS):
                await ended.wait()

    async def _call_tools(self, run: AgentRun[Any, Any], node: CallToolsNode[Any, Any]) -> Any:
        self.saving.calls += [call.tool_call_id for call in node.model_response.tool_calls]
        if tools_context := run.ctx.deps.tool_manager.ctx:
            tools_context.retries.update(self.turn.tool_retries)
        async with node.stream(run.ctx) as events:
            async for event in events:
                if isinstance(event, said.FunctionToolCallEvent):
                    await self._emit("tool_call", event.part, args=event.part.args_as_dict())
                elif isinstance(event, said.FunctionToolResultEvent):
                    part = event.part
                    shown = None if part.ui_visibility == "redacted" else part.model_response_str()
                    await self._emit("tool_result", part, content=shown, outcome=part.outcome)
        return await run.next(node)

    async def _emit(self, kind: str, part: Any, **more: Any) -> None:
        """After an approval the agent reports each call again, which readers are spared."""
        mark = f"{kind} {part.tool_call_id}"
        if part.ui_visibility != "private" and mark not in self.turn.emitted:
            self.turn.emitted.append(mark)
            await self.ctx.emit(kind, history.named(part) | more)


async def _with_system_prompt(
    agent: AbstractAgent[Any, Any], messages: list[Any], deps: Any, prompt: Any
) -> list[Any]:
    """The agent adds one only to an empty history, and ours has the user's message by then."""
    first, *rest = messages
    has_begun = any(each.kind == "response" and each.state != "interrupted" for each in messages)
    if has_begun or any(part.part_kind == "system-prompt" for part in first.parts):
        return messages
    parts = await agent.system_prompt_parts(deps=deps, prompt=prompt)
    return [replace(first, parts=[*parts, *first.parts]), *rest]


def _text_of(event: Any) -> str:
    match event:
        case said.PartStartEvent(part=said.TextPart(content=text)):
            return text
        case said.PartDeltaEvent(delta=said.TextPartDelta(content_delta=text)):
            return text
    return ""
