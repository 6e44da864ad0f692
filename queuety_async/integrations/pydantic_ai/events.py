"""What a message, a stop, an answer or a failure does to a session's state."""

from typing import Annotated, Any, TypeAlias

import msgspec
from pydantic_ai.messages import ModelRequest

from queuety_async import REMOVE, Context, Queuety, append
from queuety_async.integrations.pydantic_ai import history

State: TypeAlias = dict[str, Any]
Text: TypeAlias = Annotated[str, msgspec.Meta(min_length=1)]

_NO_TURN: State = {"approvals": [], "turn": REMOVE}


class Message(msgspec.Struct):
    text: Text


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    """With no id it answers every open call, so a misspelt one must not pass for none."""

    tool_call_id: Text = ""
    reason: str = ""


def register(app: Queuety) -> None:
    """Under names that the app's own handlers will not have."""
    app.action(recover, name="agent_session.recover")
    for guard in (answers_all, is_open):
        app.guard(guard, name=f"agent_session.{guard.__name__}")
    for update in (start_turn, replace_turn, stop_turn, answer):
        app.update(update, name=f"agent_session.{update.__name__}")


def start_turn(event_payload: Message) -> State:
    return _starting(event_payload, [])


def replace_turn(state: State, event_payload: Message, ctx: Context) -> State:
    return _starting(event_payload, _ending(state, ctx))


def stop_turn(state: State, ctx: Context) -> State:
    return _NO_TURN | {"messages": append(*_ending(state, ctx))}


async def recover(state: State, event_payload: State, ctx: Context) -> State:
    """Messages with no reply leave the history, since one of them may be what always fails."""
    kept = state["messages"] + _ending(state, ctx)
    error = {"class": event_payload["class"], "message": event_payload["message"], "unanswered": []}
    while kept and (prompts := history.prompts(kept[-1])):
        error["unanswered"][:0] = prompts
        kept.pop()
    # A provider's message may name keys and hosts, so readers get only the class.
    await ctx.emit("error", {"class": error["class"]})
    return _NO_TURN | {"messages": kept, "error": error, "_event": "recovered"}


def _starting(message: Message, ending: history.Stored) -> State:
    added = append(*ending, *history.dump([ModelRequest.user_text_prompt(message.text)]))
    return _NO_TURN | {"messages": added, "output": None, "error": None}


def _ending(state: State, ctx: Context) -> history.Stored:
    text, results = (ctx.interrupted.text, ctx.interrupted.results) if ctx.interrupted else ("", {})
    saved = state.get("turn", {}).get("results", {}) | results
    return history.ending(state["messages"], text, saved)


def _left_open(state: State, given: Answer) -> list[State]:
    named = given.tool_call_id
    return [call for call in state["approvals"] if named and call["tool_call_id"] != named]


def answers_all(state: State, event_payload: Answer) -> bool:
    return not _left_open(state, event_payload)


def is_open(state: State, event_payload: Answer) -> bool:
    return len(_left_open(state, event_payload)) < len(state["approvals"])


def answer(state: State, event: str, event_payload: Answer) -> State:
    left, turn = _left_open(state, event_payload), state["turn"]
    verdict = event == "approve" or event_payload.reason or "The call was denied."
    given = {call["tool_call_id"]: verdict for call in state["approvals"] if call not in left}
    return {"approvals": left, "turn": turn | {"answers": turn.get("answers", {}) | given}}
