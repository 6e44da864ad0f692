"""Start runs and send them events."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from queuety_async.kernel.runs import statuses, verdicts
from queuety_async.kernel.runtime import Runtime
from queuety_async.model.enums import Outcome
from queuety_async.model.errors import RunNotFound
from queuety_async.model.records import Receipt
from queuety_async.model.table import Definition
from queuety_async.store.operations import definitions, runs
from queuety_async.store.operations.messages import (
    Accepted,
    Applied,
    Asked,
    Duplicate,
    Envelope,
    Exists,
    Judges,
    Queued,
    Rejection,
    Start,
    Undefined,
    Verdict,
)
from queuety_async.store.shard import Shard

Submit: TypeAlias = Callable[[Judges, Verdict | None], Awaitable[Any]]

# After this many verdicts came too late, the event is queued: a worker's verdict cannot be late.
_MOST_VERDICTS = 20
_OUTCOMES = {Applied: Outcome.APPLIED, Queued: Outcome.QUEUED, Duplicate: Outcome.DUPLICATE}


def _judges(runtime: Runtime) -> Judges:
    return "all" if runtime.registry.can_judge else "no_code"


async def start(
    runtime: Runtime, definition: Definition, plan: Start, envelope: Envelope | None = None
) -> tuple[str, Any]:
    """Returns the run's id and the kernel's reply, which is `Exists` if the key was taken."""
    store = runtime.store
    shard = store.shard_for_key(plan.key) if plan.key else store.next_shard()
    run_id = shard.new_id()
    while True:
        runtime.ensure_definition(shard, definition)
        reply: Any = await runs.start(shard, run_id, plan, envelope, _judges(runtime))
        if type(reply) is Asked:
            submit = partial(runs.start, shard, run_id, plan, envelope)
            reply = await _answer(runtime, shard, reply, submit)
        if type(reply) is not Undefined:
            return reply.run_id if type(reply) is Exists else run_id, reply
        # Redis has lost its data since we stored the definition.
        definitions.forget(shard, definition)


async def send(runtime: Runtime, run_id: str, envelope: Envelope, signal: bool = False) -> Receipt:
    shard = runtime.shard_of_run(run_id)
    reply: Any
    if question := runtime.view_cache.question(run_id, envelope):
        reply = Asked(question)
    else:
        reply = await runs.send(shard, run_id, envelope, signal, _judges(runtime), None)
    if type(reply) is Asked:
        reply = await _answer(
            runtime, shard, reply, partial(runs.send, shard, run_id, envelope, signal)
        )
    if type(reply) is Applied:
        return Receipt(run_id, str(reply.number), Outcome.APPLIED)
    return await _receipt(runtime, shard, run_id, envelope, reply)


async def start_or_send(
    runtime: Runtime, definition: Definition, plan: Start, envelope: Envelope
) -> Receipt:
    while True:
        run_id, reply = await start(runtime, definition, plan, envelope)
        if type(reply) is not Exists:
            return await _receipt(runtime, runtime.shard_of_run(run_id), run_id, envelope, reply)
        try:
            return await send(runtime, run_id, envelope)
        except RunNotFound:
            continue  # It was deleted just now, which freed the key.


async def find(runtime: Runtime, run_key: str) -> str | None:
    return await runs.find(runtime.store.shard_for_key(run_key), run_key)


async def _answer(runtime: Runtime, shard: Shard, asked: Asked, submit: Submit) -> Any:
    """Give verdicts until one is in time. This process's senders to one run take turns."""
    turn = runtime.store.sender + asked.question.view.id  # A lock serves one store's loop.
    async with runtime.verdict_locks.setdefault(turn, asyncio.Lock()):
        reply: Any = asked
        for _ in range(_MOST_VERDICTS):
            try:
                verdict = await verdicts.judge(runtime, shard, reply.question)
            except verdicts.LacksCode:
                break
            reply = await submit("all", verdict)
            if type(reply) is not Asked:
                return reply
        return await submit(None, None)


async def _receipt(
    runtime: Runtime, shard: Shard, run_id: str, envelope: Envelope, reply: Any
) -> Receipt:
    if isinstance(reply, Accepted):
        return Receipt(run_id, str(reply.number), _OUTCOMES[type(reply)])
    if isinstance(reply, Rejection):
        definition = await runtime.definition(shard, reply.view.definition)
        raise statuses.rejection(reply.view, definition, envelope.event, reply.reason, reply.detail)
    if reply.is_workflow:
        raise statuses.wrong_kind(run_id, "workflow", "machine")
    raise RunNotFound(run_id)
