"""Check what a caller gives for an event or a new run, and put it in the kernel's form."""

from typing import Any

from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, values
from queuety_async.model.special_keys import check_keys
from queuety_async.model.table import Definition, targets_of
from queuety_async.model.updates import refuse_private
from queuety_async.store.operations import runs
from queuety_async.store.operations.messages import Envelope, Start


def make_envelope(
    runtime: Runtime,
    event: str,
    payload: Any,
    event_id: str | None = None,
    if_visit: int | None = None,
) -> Envelope:
    return Envelope(
        checks.name(event, "the event"),
        codec.to_fields(values.as_object(payload, "the payload"), "the payload"),
        None if event_id is None else checks.key(event_id, "event_id"),
        None if if_visit is None else checks.count(if_visit, "if_visit"),
        runtime.carrier(),
    )


def make_start(runtime: Runtime, definition: Definition, state: Any, key: str | None) -> Start:
    given = values.as_object(state, "the state")
    refuse_private(given, "the state")
    data = codec.to_fields(given, "the state")
    check_keys(definition, data, "the state")
    if key is not None:
        key = runs.run_key(definition.kind, definition.name, checks.key(key, "idempotency_key"))
    return Start(definition.id, targets_of(definition.initial)[0], data, key, runtime.carrier())
