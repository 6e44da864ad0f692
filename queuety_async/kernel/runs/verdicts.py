"""Answer the kernel's questions: run the guards, schemas and updates of candidate transitions."""

import asyncio
import contextlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.handlers.handler import Handler, Kind, Mismatch, Schema, label
from queuety_async.kernel.handlers.invoking import through_middleware
from queuety_async.kernel.handlers.isolation import within
from queuety_async.kernel.handlers.registry import code_for_transitions
from queuety_async.kernel.runs import history
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, values
from queuety_async.model.codec import Fields
from queuety_async.model.enums import RejectReason
from queuety_async.model.errors import InvalidValue
from queuety_async.model.merging import merged_part, protected_key
from queuety_async.model.records import Interrupted
from queuety_async.model.special_keys import check_keys
from queuety_async.model.table import Definition, Transition
from queuety_async.model.updates import Changes, checked_updates, to_changes
from queuety_async.store.operations import runs
from queuety_async.store.operations.messages import Verdict
from queuety_async.store.operations.views import NO_TOPIC, Question, StoredState
from queuety_async.store.shard import Shard


class LacksCode(Exception):
    """This process cannot give the verdict. `labels` is all the code that it takes."""

    def __init__(self, labels: list[str]) -> None:
        self.labels = labels


def find_handler(runtime: Runtime, kind: Kind, name: str, definition: Definition) -> Handler:
    found = runtime.registry.find(kind, name, Handler, definition.name)
    if found is None:
        raise LacksCode([label(kind, name, definition.name)])
    return found


def _verdict(question: Question, rev: int, **fields: Any) -> Verdict:
    topic = question.topic if question.source else NO_TOPIC
    return Verdict(rev, question.envelope, [], topic=topic, **fields)


def rejecting(question: Question, reason: RejectReason, detail: str) -> Verdict:
    detail = codec.printable(detail, 4_000)
    return _verdict(question, question.view.rev, reason=reason, detail=detail)


async def _has_state(shard: Shard, question: Question) -> bool:
    view, stored = question.view, question.stored
    if not view.parts and isinstance(stored, StoredState):
        return await runs.take_state(shard, view, stored, shard.states.get(view.id))
    return bool(view.parts)


def _wanting(shard: Shard, question: Question, state: bool, remains: bool = False) -> Verdict:
    """No run is at this rev, so the question comes again, now with what is wanted."""
    known = shard.states.get(question.view.id).edition if state else None
    return _verdict(question, -1, needs_state=known, needs_remains=remains)


async def judge(runtime: Runtime, shard: Shard, question: Question) -> Verdict:
    view = question.view
    definition = await runtime.definition(shard, view.definition)
    declared = definition.by_name[question.source or view.state_name].transitions
    candidates = [declared[number] for number in question.numbers]
    guards: list[tuple[Any, ...]] = []
    verdict = validated = None
    for number, transition in zip(question.numbers, candidates, strict=True):
        guard = runtime.registry.find("guard", transition.guard or "", Handler, definition.name)
        schema = runtime.registry.find("schema", transition.schema or "", Schema, definition.name)
        if (transition.guard and not guard) or (transition.schema and not schema):
            raise LacksCode(code_for_transitions(candidates, definition.name))
        if guard and guard.reads_state and not await _has_state(shard, question):
            return _wanting(shard, question, state=True)
        try:
            payload = question.payload
            if schema:
                payload = validated = runtime.clean_context.copy().run(_validate, schema, payload)
            allowed = not guard or await ask_guard(
                runtime, guard, _offered(guard, transition, question, payload), view.id, view.visit
            )
        except BaseException as error:
            if failures.is_from_outside(error):
                raise
            verdict = _reject_for(error, transition.guard or transition.schema, question, guards)
            break
        if guard or transition.label:
            guards.append((transition.guard or transition.label, allowed))
        if allowed:
            validated = validated if schema else None
            verdict = _verdict(question, view.rev, choice=number)
            if question.owned and (key := _protected_key(transition, question)):
                verdict = rejecting(question, RejectReason.PROTECTED_KEY, key)
            elif transition.update:
                verdict.guards = guards
                verdict = await _with_update(runtime, shard, definition, question, verdict, payload)
            break
    refused = ", ".join(each[0] for each in guards)
    verdict = verdict or rejecting(question, RejectReason.GUARD_REFUSED, refused)
    verdict.guards, verdict.payload = guards, validated
    return verdict


async def _with_update(
    runtime: Runtime,
    shard: Shard,
    definition: Definition,
    question: Question,
    verdict: Verdict,
    payload: Fields,
) -> Verdict:
    """The verdict with the changes of the transition that it chose, or else a rejection."""
    view, interrupted = question.view, None
    source = definition.by_name[question.source or view.state_name]
    transition = source.transitions[verdict.choice or 0]
    update = find_handler(runtime, "update", transition.update or "", definition)
    cuts_off = transition.interrupt and view.action_pending and question.envelope != 0
    if cuts_off and update.takes_ctx and question.remains and question.remains.visit:
        interrupted = await history.interrupted(shard, view.id, question.remains)
    lacks_remains = cuts_off and update.takes_ctx and not question.remains
    if (update.reads_state and not await _has_state(shard, question)) or lacks_remains:
        return _wanting(shard, question, bool(view.parts) or update.reads_state, lacks_remains)
    try:
        offered = _offered(update, transition, question, payload)
        returned = await _call(runtime, update, offered, view.id, view.visit, interrupted)
        changes = _to_changes(returned, f"the result of {update.title}", definition)
    except BaseException as error:
        if failures.is_from_outside(error):
            raise
        verdict = _reject_for(error, update.name, question, verdict.guards)
    else:
        # A transition in another region may write the same key first.
        if not (transition.merge or definition.tree.parallel):
            changes.append_what_only_grew(lambda: view.data)
        verdict.changes = changes
    verdict.progress = question.remains.progress if question.remains else None
    return verdict


def _to_changes(returned: Any, what: str, definition: Definition) -> Changes:
    if not isinstance(returned, Mapping):
        returned = {} if returned is None else values.as_object(returned, what)
    changes = to_changes(checked_updates(returned, what, ()), what)
    check_keys(definition, changes.assign + changes.extend, what)
    return changes


def _protected_key(transition: Transition, question: Question) -> str | None:
    if transition.schema or transition.append_to:
        return None
    merged = merged_part(codec.from_fields(question.payload), transition.merge)
    key = protected_key(codec.from_fields(question.owned), merged, transition.overwrite)
    return None if key is None else codec.quoted(key)


async def judge_within(
    seconds: float, runtime: Runtime, shard: Shard, question: Question
) -> Verdict:
    """For a worker, whose slot and lease a guard that hangs would keep for ever."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds) as limit:
            verdict = await judge(runtime, shard, question)
        if not limit.expired():
            return verdict
    return rejecting(question, RejectReason.GUARD_FAILED, f"TimeoutError after {seconds:g} s")


def _reject_for(
    error: BaseException, code: str | None, question: Question, guards: list[tuple[Any, ...]]
) -> Verdict:
    if isinstance(error, Mismatch) and error.parameter == "event_payload":
        return rejecting(question, RejectReason.INVALID_PAYLOAD, str(error))
    described = failures.describe(error)
    guards.append((code, False, codec.text(described)))
    detail = f"{described['class']}: {described['message']}"
    return rejecting(question, RejectReason.GUARD_FAILED, detail)


def _validate(schema: Schema, payload: Fields) -> Fields:
    try:
        text = values.validated(codec.join_fields(payload), schema.form, "it")
        return codec.to_fields(values.as_object(codec.decode(text), "it"), "it")
    except InvalidValue as error:
        reason = str(error).removeprefix("it did not validate: ").rstrip(".")
        raise Mismatch(f"{reason} (schema {schema.name})", "event_payload") from None


def _offered(
    handler: Handler, transition: Transition, question: Question, payload: Fields
) -> dict[str, Any]:
    return {
        "state": codec.public_state(question.view.data) if handler.reads_state else None,
        "event": question.event,
        "event_payload": codec.from_fields(payload),
        "payload": codec.decode(transition.guard_payload),
    }


async def ask_guard(
    runtime: Runtime, guard: Handler, offered: dict[str, Any], run_id: str, visit: int
) -> bool:
    returned = await _call(runtime, guard, offered, run_id, visit)
    # A check that was never awaited is truthy, and would let everything through.
    if inspect.isawaitable(returned):
        if inspect.iscoroutine(returned):
            returned.close()
        raise InvalidValue(f"a guard returns true or false, not {checks.shown(returned)}.")
    return bool(returned)


async def _call(
    runtime: Runtime,
    handler: Handler,
    offered: dict[str, Any],
    run_id: str,
    visit: int,
    interrupted: Interrupted | None = None,
) -> Any:
    """A guard or update runs in a clean context, also in a sender, whose trace it continues."""
    carrier = runtime.carrier()

    async def call(arguments: dict[str, Any]) -> Any:
        answer = handler.function()(**arguments)
        return await answer if inspect.isawaitable(answer) else answer

    async def ask() -> Any:
        arguments = handler.arguments(offered)
        if not (handler.takes_ctx or runtime.middleware):
            return await call(arguments)
        place: dict[str, Any] = {"run_id": run_id, "visit": visit, "carrier": carrier}
        ctx = Context(
            runtime, None, kind=handler.kind, handler=handler.name, interrupted=interrupted, **place
        )
        if ctx._store is runtime.blocking.store:
            ctx.deps = await runtime.blocking.deps()
        if handler.takes_ctx:
            arguments["ctx"] = ctx
        return await through_middleware(runtime, ctx, partial(call, arguments))

    return await within(runtime.clean_context.copy(), ask())
