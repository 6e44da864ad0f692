"""Find the signals that a wait would take, and reject those that no wait could."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from queuety_async.kernel.runs import statuses
from queuety_async.kernel.runs.pages import Pages
from queuety_async.model import codec
from queuety_async.model.logs import log
from queuety_async.model.places import steps_of
from queuety_async.model.steps import Step
from queuety_async.model.table import Definition
from queuety_async.store.operations import runs, workflows
from queuety_async.store.operations.messages import Envelope
from queuety_async.store.operations.views import RunView
from queuety_async.store.shard import Shard
from queuety_async.workflows import signals
from queuety_async.workflows.signals import Objection, Signal


class Found(NamedTuple):
    """What `signals.matches` gives. `seen` is the id of the run's last event at the time."""

    by_name: dict[str, Signal]
    rejected: list[tuple[Signal, Objection]]
    seen: int


async def find(
    shard: Shard,
    run_id: str,
    step: Step,
    stored: Mapping[str, Any],
    visit: int,
    before_ms: int | None = None,
    read: Callable[[Iterable[str]], Awaitable[None]] | None = None,
    index_by: tuple[str, ...] = (),
) -> Found:
    """`stored` is the run's state. If it is not all there, `read` adds keys to it."""
    most = 1
    while True:
        mail = await workflows.mail(shard, run_id, signals.accepted_signals(step), most)
        arrived = []
        for each in mail.envelopes:
            needs_visit = step.require_visit and not each.from_child
            is_for_this_wait = each.visit == visit if each.visit else not needs_visit
            if is_for_this_wait and (before_ms is None or each.at_ms < before_ms):
                data = codec.from_fields(each.payload)
                arrived.append(Signal(each.number, each.event, data, each.carrier, each.from_child))
        if read and arrived and not step.result_key:
            await read({key for each in arrived for key in signals.merged(step, each)})
        by_name, rejected = signals.matches(step, stored, arrived, index_by)
        if by_name.keys() >= set(mail.unfinished):
            return Found(by_name, rejected, mail.seen)
        # The first signal usually fits, so more are read only when it does not.
        most *= 32


async def check(shard: Shard, view: RunView, definition: Definition, envelope: Envelope) -> None:
    """Raises `EventRejected` if the run is at a wait for this signal, and no wait could take it.

    One that comes early is kept, since a step may yet clear the key.
    """
    name = envelope.event
    waits = [step for step in steps_of(definition) if step.type == "signal"]
    takers = [step for step in waits if name in signals.accepted_signals(step)]
    is_awaited = not view.has_ended and name in definition.by_name[view.state_name].collects
    if not takers:
        # It is kept like any other, so a misspelt name would show nowhere.
        awaited = sorted({each for step in waits for each in signals.accepted_signals(step)})
        log.warning("signal_never_awaited", run_id=view.id, signal=name, awaited=awaited)
    elif is_awaited and not any(step.result_key for step in takers):
        signal = Signal(0, name, codec.from_fields(envelope.payload))
        merges = [signals.merged(step, signal) for step in takers]
        # A signal that differs on a wait's correlation key is for a later turn, and is kept.
        touched = set().union(*merges) - {step.correlation_key for step in takers}
        if not touched:
            return
        wanted = [*map(codec.quoted, ("_open", *touched))]
        json = (await statuses.read_view(shard, view.id, wanted)).data
        stored = codec.decode(await Pages(shard, view.id).whole_text(json))
        objections = [
            signals.objection(step, stored, signal, definition.index_by) for step in takers
        ]
        if objections[0] and all(objections) and not await _is_duplicate(shard, view.id, envelope):
            raise statuses.rejection(view, definition, name, *objections[0])


async def _is_duplicate(shard: Shard, run_id: str, envelope: Envelope) -> bool:
    return bool(envelope.id and await runs.side_field(shard, run_id, f"event:{envelope.id}"))
