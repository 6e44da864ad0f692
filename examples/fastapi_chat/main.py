"""A chat whose replies stream, can be stopped, and survive a restart of the server.

    DEBUGGER_PASSWORD=choose-one uvicorn examples.fastapi_chat.main:api

The chat is at /, and the debugger at /queuety (user "admin"). Whoever has a chat's id can use it.
"""

import asyncio
import base64
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field

from queuety_async import Context, EventRejected, MachineNotFound, Queuety, append, web

app = Queuety()


async def stand_in_model(prompt: str) -> AsyncIterator[str]:
    """Not a language model: it echoes the prompt word by word. Call your provider here."""
    for word in f"(Stand-in model) You said: {prompt}".split():
        await asyncio.sleep(0.05)
        yield word + " "


@app.action(concurrency_group="model", concurrency_limit=20)
async def answer(state, ctx: Context):
    words = []
    async for word in stand_in_model(state["history"][-1]["text"]):
        words.append(word)
        await ctx.chunk(word)
    return {"history": append({"role": "assistant", "text": "".join(words)}), "_event": "answered"}


# fmt: off
chat = app.register(
    app.machine("chat").keep_for(24 * 3600)
    .state("idle").on("message", "answering", append_to="history").after(24 * 3600, "closed")
    .state("answering").action(answer).on_error("idle")
        .on("answered", "idle")
        .on("stop", "idle", interrupt=True)
    .state("closed", "completed")
)
# fmt: on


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


@api.exception_handler(MachineNotFound)
async def unknown_chat(request: Request, error: MachineNotFound):
    return JSONResponse({"detail": "There is no such chat."}, 404)


@api.exception_handler(EventRejected)
async def not_now(request: Request, error: EventRejected):
    return JSONResponse({"detail": f"The chat is {error.current_state}."}, 409)


@api.get("/")
async def page():
    return FileResponse(Path(__file__).with_name("index.html"))


@api.post("/chats", status_code=201)
async def start_chat():
    return {"id": await chat.dispatch({"history": []})}


@api.get("/chats/{chat_id}")
async def read_chat(chat_id: str):
    status = await app.machine_status(chat_id)
    if status is None:
        raise HTTPException(404, "There is no such chat.")
    history, state = status.state["history"], status.current_state
    return {"history": history, "state": state, "cursor": status.cursor}


@api.post("/chats/{chat_id}/messages", status_code=202)
async def say(chat_id: str, message: Message):
    await app.machine_event(chat_id, "message", {"role": "user", "text": message.text})


@api.post("/chats/{chat_id}/stop", status_code=202)
async def stop(chat_id: str):
    await app.machine_event(chat_id, "stop")


@api.get("/chats/{chat_id}/stream")
async def stream(chat_id: str, request: Request):
    return await web.stream(app, chat_id, request)
