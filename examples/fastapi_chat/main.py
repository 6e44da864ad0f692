"""A chat whose replies stream, can be stopped, and survive a restart of the server.

    DEBUGGER_PASSWORD=choose-one uvicorn examples.fastapi_chat.main:api

It needs the extras `web` and `pydantic-ai`, and FastAPI. A stand-in model answers, unless
CHAT_MODEL names a real one, such as "openai:gpt-5".

The chat is at /, and the debugger at /queuety (user "admin"). Whoever has a chat's id can use it.
"""

import asyncio
import base64
import json
import os
import secrets
from pathlib import Path
from typing import Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from queuety_async import EventRejected, Queuety, RunNotFound, StoreError, web
from queuety_async.integrations.pydantic_ai import agent_session, idempotency_key


async def stand_in(messages, info):
    """Not a language model: it echoes word by word, and calls the tool for "refund A B ..."."""
    last = messages[-1].parts[-1]
    command, *orders = last.content.split() or [""]
    if last.part_kind == "user-prompt" and command.lower() == "refund" and orders:
        for number, order in enumerate(orders):
            yield {number: DeltaToolCall("refund", json.dumps({"order": order}))}
        return
    speaker = "You" if last.part_kind == "user-prompt" else "The tool"
    for word in f"(Stand-in model) {speaker} said: {last.content}".split():
        await asyncio.sleep(0.05)
        yield word + " "


MODEL = os.environ.get("CHAT_MODEL")
agent = Agent(MODEL or FunctionModel(stream_function=stand_in), instructions="You help in a shop.")


@agent.tool_plain(requires_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    # A stand-in too. A payment service would take the key, and pay once for it.
    print(f"Refunding {order!r} with the key {idempotency_key()}")
    return f"Order {order} is refunded."


# Someone is waiting for each call, so it gives up soon in an outage.
app = Queuety(call_timeout=3)
chat = agent_session(app, agent, name="chat", concurrency_limit=20)
chat = app.register(chat.after(24 * 3600, "closed").keep_for(24 * 3600))


def is_operator(request: Request) -> bool | Response:
    password = os.environ.get("DEBUGGER_PASSWORD")
    if not password:
        return False
    expected = b"Basic " + base64.b64encode(f"admin:{password}".encode())
    if secrets.compare_digest(request.headers.get("authorization", "").encode(), expected):
        return True
    return Response(status_code=401, headers={"www-authenticate": 'Basic realm="Queuety"'})


api = FastAPI(lifespan=web.lifespan(app, worker=True))
api.mount("/queuety", web.create_app(app, authorize=is_operator))


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=4000)
    id: str | None = Field(None, min_length=1, max_length=100)


class Answer(BaseModel):
    event: Literal["approve", "deny"]
    tool_call_id: str = Field(min_length=1)
    visit: int = Field(ge=1, lt=2**31)


@api.exception_handler(RunNotFound)
async def unknown_chat(request: Request, error: RunNotFound):
    return JSONResponse({"detail": "There is no such chat."}, 404)


@api.exception_handler(EventRejected)
async def not_now(request: Request, error: EventRejected):
    return JSONResponse({"detail": f"The chat has moved on: it is {error.current_state}."}, 409)


@api.exception_handler(StoreError)
async def outage(request: Request, error: StoreError):
    return JSONResponse({"detail": "The chat is unavailable."}, 503)


@api.get("/")
async def page():
    return FileResponse(Path(__file__).with_name("index.html"))


@api.post("/chats", status_code=201)
async def start_chat():
    return {"id": await chat.dispatch()}


ROLES = {"user-prompt": "user", "text": "assistant", "tool-return": "tool"}


@api.get("/chats/{chat_id}")
async def read_chat(chat_id: str):
    status = await app.get_run(chat_id).status()
    history = [
        {"role": role, "text": part["content"], "stopped": message["state"] == "interrupted"}
        for message in status.state.get("messages", ())
        for part in message["parts"]
        if (role := ROLES.get(part["part_kind"]))
    ]
    error = status.state.get("error")
    return {
        "model": MODEL,
        "history": history,
        "approvals": status.state.get("approvals", []),
        # The error's own message is for operators, who find it in the debugger.
        "failure": error and {"unanswered": error["unanswered"]},
        "state": status.current_state,
        "visit": status.visit,
        "cursor": status.cursor,
    }


@api.post("/chats/{chat_id}/messages", status_code=202)
async def say(chat_id: str, message: Message):
    sent = await app.get_run(chat_id).send("message", {"text": message.text}, event_id=message.id)
    return {"outcome": sent.outcome}


@api.post("/chats/{chat_id}/answers", status_code=202)
async def answer(chat_id: str, given: Answer):
    call = {"tool_call_id": given.tool_call_id}
    await app.get_run(chat_id).send(given.event, call, if_visit=given.visit)


@api.post("/chats/{chat_id}/stop", status_code=202)
async def stop(chat_id: str):
    await app.get_run(chat_id).send("stop")


@api.get("/chats/{chat_id}/stream")
async def stream(chat_id: str, request: Request):
    return await web.stream(app, chat_id, request)
