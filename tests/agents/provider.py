"""A stand-in for OpenAI's chat completions, on loopback. It answers from a script."""

import asyncio
import json

from aiohttp import web
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

HANG = object()
USAGE = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100}


def call(name, id=None, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id or name, "type": "function", "function": function}


def model_at(url):
    client = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
    return OpenAIChatModel("stand-in", provider=OpenAIProvider(openai_client=client))


def unanswered(messages):
    """What OpenAI would refuse: calls that are not followed at once by one result each."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [each["id"] for each in message.get("tool_calls") or ()]
    return waiting


class Provider:
    """Each request takes the next of `script`: a status, or a list of texts, calls and HANG."""

    def __init__(self):
        self.script, self.requests, self.hanging = [], [], asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/chat/completions", self.complete)
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        self.model = model_at(self.url)
        return self

    async def __aexit__(self, *_):
        await self.model.client.close()
        await self.runner.cleanup()

    def seen(self, number=-1):
        return [(each["role"], each.get("content")) for each in self.requests[number]["messages"]]

    async def complete(self, request):
        self.requests.append(await request.json())
        reply = 400 if unanswered(self.requests[-1]["messages"]) else self.script.pop(0)
        if isinstance(reply, int):
            body = {"error": {"message": f"status {reply}"}}
            return web.json_response(body, status=reply, headers={"retry-after": "30"})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(delta, finish_reason=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "stand-in"}
            data = json.dumps({**head, "choices": choices, **more})
            await response.write(f"data: {data}\n\n".encode())

        for index, piece in enumerate(reply):
            if piece is HANG:
                self.hanging.set()
                await asyncio.Event().wait()
            is_text = isinstance(piece, str)
            await send(
                {"content": piece} if is_text else {"tool_calls": [piece | {"index": index}]}
            )
        await send({}, "stop" if isinstance(reply[-1], str) else "tool_calls", usage=USAGE)
        await response.write(b"data: [DONE]\n\n")
        return response


def as_read(chunks):
    """What a reader is left with, who lets each attempt replace the earlier ones of its visit."""
    latest = {chunk.visit: chunk.attempt for chunk in chunks}
    kept = [chunk for chunk in chunks if chunk.attempt == latest[chunk.visit]]
    emitted = [(each.kind, each.value.get("tool_name")) for each in kept if each.kind != "text"]
    return "".join(each.text for each in kept), emitted


async def streamed(run):
    return as_read([chunk for event in await run.timeline(10_000) for chunk in event.chunks or ()])
