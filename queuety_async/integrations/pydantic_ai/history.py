"""`state["messages"]`, which is Pydantic AI's message history as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import msgspec
from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
    repair_messages,
)

from queuety_async import append

Stored: TypeAlias = list[dict[str, Any]]

# What a tool returned, or else the part that tells the model of its refusal.
OUTCOME: TypeAdapter[tuple[ToolReturn | None, ToolReturnPart | None]] = TypeAdapter(
    tuple[ToolReturn | None, ToolReturnPart | None],
    config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"),
)
_CHARACTERS_A_TOKEN, _REPLY_TOKENS = 4, 500


def load(stored: Any, form: TypeAdapter[Any] = ModelMessagesTypeAdapter) -> Any:
    return form.validate_json(msgspec.json.encode(stored))


def dump(value: Any, form: TypeAdapter[Any] = ModelMessagesTypeAdapter) -> Any:
    # A model is shown a tool's result under its aliases.
    return msgspec.json.decode(form.dump_json(value, by_alias=True))


def change(before: Sequence[ModelMessage], after: Sequence[ModelMessage]) -> Any:
    """An append, unless the agent rewrote its history. It regroups parts, so they are compared."""
    known = [part for message in before for part in message.parts]
    if [part for message in after for part in message.parts][: len(known)] != known:
        return dump(after)
    added, left = [], len(known)
    for message in after:
        if len(message.parts) > left:
            added.append(replace(message, parts=message.parts[left:]))  # type: ignore[arg-type]
        left = max(0, left - len(message.parts))
    return append(*dump(added))


def prompts(message: Mapping[str, Any]) -> list[Any]:
    """What the user said, if the message is no more than that."""
    parts = [part for part in message["parts"] if part["part_kind"] != "system-prompt"]
    is_users = all(part["part_kind"] == "user-prompt" for part in parts)
    return [part["content"] for part in parts if is_users]


def named(part: Any) -> dict[str, Any]:
    return {"tool_call_id": part.tool_call_id, "tool_name": part.tool_name}


def ending(stored: Stored, text: str, results: Mapping[str, Any]) -> Stored:
    """What to add to a turn that was cut off: the partial reply, or an answer to each call."""
    (last,) = load(stored[-1:])
    if isinstance(last, ModelRequest):
        return dump([ModelResponse([TextPart(text)], state="interrupted")] if text else [])  # type: ignore[no-any-return]
    parts: list[ModelRequestPart] = []
    for position, call in enumerate(last.tool_calls):
        returned, refusal = load(results.get(f"tool {position}", [None, None]), OUTCOME)
        if refusal:
            parts.append(refusal)
        elif returned:
            said = call.tool_name, returned.return_value, call.tool_call_id
            shown = {"metadata": returned.metadata, "ui_visibility": call.ui_visibility}
            parts.append(ToolReturnPart(*said, **shown))
            parts += [UserPromptPart(returned.content)] if returned.content else []
    return dump(repair_messages([last, ModelRequest(parts, state="interrupted")])[1:])  # type: ignore[no-any-return]


def estimate(state: Mapping[str, Any]) -> int:
    """The tokens that the last request used, and a guess at what has come since and will come."""
    tokens = _REPLY_TOKENS
    for message in reversed(state["messages"]):
        if (usage := message.get("usage")) and usage["input_tokens"]:
            return int(tokens + usage["input_tokens"] + usage["output_tokens"])
        said = [(part.get("content"), part.get("args")) for part in message["parts"]]
        tokens += len(msgspec.json.encode(said)) // _CHARACTERS_A_TOKEN
    return tokens
