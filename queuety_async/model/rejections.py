"""Say why an event was rejected, and what to do about it."""

from collections.abc import Sequence

from queuety_async.model import checks, limits
from queuety_async.model.enums import RejectReason


def explain(reason: RejectReason, detail: str, event: str, available: Sequence[str]) -> str:
    """`detail` is what the store or a verdict added: a guard, key, visit, status or message."""
    match reason:
        case RejectReason.NO_TRANSITION if available:
            hint = checks.near_match(event, available)
            return f"Send one of: {checks.listed(available)}.{hint}"
        case RejectReason.NO_TRANSITION:
            return "No transition takes it."
        case RejectReason.GUARD_REFUSED:
            return f"Its guard did not allow it: {detail}."
        case RejectReason.GUARD_FAILED:
            return f"Its guard or update raised {detail.removesuffix('.')}."
        case RejectReason.INVALID_PAYLOAD:
            return f"Its payload does not fit: {detail}."
        case RejectReason.PROTECTED_KEY:
            return (
                f"Its payload would replace {detail}, which dispatch or a handler wrote, or "
                f"which is indexed. Leave that key out, or give overwrite=[{detail}] to the "
                "transition or wait."
            )
        case RejectReason.BUSY:
            return (
                "An action is queued or running. To keep such an event for later, declare "
                f".defer({event!r}); to cancel the action for it, declare its transition with "
                "interrupt=True."
            )
        case RejectReason.STALE_VISIT:
            return f"It was meant for another visit, and the machine is at visit {detail}."
        case RejectReason.VISIT_REQUIRED:
            return "It must name the visit that it answers: pass if_visit=status.visit."
        case RejectReason.CHILD_ONLY:
            return "A child is to send that event when it ends, so no one else can."
        case RejectReason.MAILBOX_FULL:
            return (
                f"Its mailbox holds {limits.MAILBOX_DEPTH:,} events, which is the limit. "
                "Send it again when the machine has caught up."
            )
        case RejectReason.ENDED:
            return f"The machine has ended: it is {detail}."
        case RejectReason.NOT_FOUND:
            return "No machine has that id."
