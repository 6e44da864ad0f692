"""The closed sets of words that callers compare against."""

from enum import IntEnum, StrEnum
from typing import Literal, TypeAlias

RunKind: TypeAlias = Literal["machine", "workflow"]


class StateMachineStatus(StrEnum):
    """Where a machine stands. The last three are also the statuses of terminal states."""

    RUNNING = "running"
    WAITING_EVENT = "waiting_event"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset(
    {StateMachineStatus.COMPLETED, StateMachineStatus.FAILED, StateMachineStatus.CANCELLED}
)


class JobStatus(StrEnum):
    """Where a job stands. `BURIED` is a dead letter."""

    PENDING = "pending"
    PROCESSING = "processing"
    COMPLETED = "completed"
    BURIED = "buried"
    CANCELLED = "cancelled"


class Priority(IntEnum):
    """The lane of a queue. Higher lanes go first, and lower ones never stop."""

    LOW = 0
    NORMAL = 1
    HIGH = 2
    URGENT = 3


class Outcome(StrEnum):
    """What became of an accepted event."""

    APPLIED = "applied"
    QUEUED = "queued"
    DUPLICATE = "duplicate"


class RejectReason(StrEnum):
    """Why an event was rejected."""

    NO_TRANSITION = "no_transition"
    GUARD_REFUSED = "guard_refused"
    GUARD_FAILED = "guard_failed"
    INVALID_PAYLOAD = "invalid_payload"
    PROTECTED_KEY = "protected_key"
    BUSY = "busy"
    STALE_VISIT = "stale_visit"
    VISIT_REQUIRED = "visit_required"
    CHILD_ONLY = "child_only"
    MAILBOX_FULL = "mailbox_full"
    ENDED = "ended"
    NOT_FOUND = "not_found"


class WaitReason(StrEnum):
    """What keeps a run from moving."""

    EVENT = "event"
    DEADLINE = "deadline"
    CHILD = "child"
    RESUME = "resume"
    RETRY = "retry"
    BUDGET = "budget"
    PAUSED_QUEUE = "paused_queue"
    WORKER = "worker"
    HANDLER = "handler"


class Overlap(StrEnum):
    """What a schedule does when its previous run is still live."""

    ALLOW = "allow"
    SKIP = "skip"
    BUFFER = "buffer"
