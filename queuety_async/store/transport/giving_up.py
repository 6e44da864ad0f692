"""Decide which calls are not to be resent after an error, and what their callers are told."""

import asyncio
from collections import deque

from redis.exceptions import OutOfMemoryError, ResponseError

from queuety_async.model.errors import (
    ConfigurationError,
    LimitExceeded,
    OutcomeUnknown,
    StoreError,
    StoreFull,
    StoreUnavailable,
)
from queuety_async.store.connection.server import Server
from queuety_async.store.linker import located
from queuety_async.store.transport.batch import Access, Batch


def fail_refused(batch: Batch, error: Exception, where: str, may_have_run: bool) -> bool:
    """Fail the calls that would only be refused again. Returns whether the rest can go at once."""
    text = str(error) if isinstance(error, ResponseError) else ""
    if isinstance(error, OutOfMemoryError) and batch.access is Access.ADDS_WORK:
        message = (
            f"Redis at {where} is at its maxmemory. Raise it, or purge finished runs. Workers "
            "still drain it, and a completed job frees its memory after an hour."
        )
        failure = OutcomeUnknown(message) if may_have_run else StoreFull(message)
        batch.fail(failure, lambda operation: operation.access is Access.ADDS_WORK)
    elif text.startswith("LAYOUT"):
        change = f"now has another format or shard count ({text.split()[1]})"
        advice = "Restart this process, on the newest version."
        batch.fail(ConfigurationError(f"the namespace at {where} {change}. {advice}"))
    elif "IMPORTING" in text[:14]:
        advice = "Wait for `queuety import`, or run it again if it has stopped."
        batch.fail(ConfigurationError(f"the namespace at {where} is half imported. {advice}"))
    elif "user_script" in text:
        batch.fail(OutcomeUnknown(f"a script failed in Redis at {where}: {located(text)}"))
    else:
        return False
    return True


def fail_overdue(
    batch: Batch,
    behind: deque[Batch],
    error: Exception,
    server: Server,
    call_timeout: float,
    may_have_run: bool,
) -> None:
    oldest = asyncio.get_running_loop().time() - (0 if server.is_hopeless(error) else call_timeout)
    for each in (batch, *behind):
        if each.created <= oldest:
            failure = _gave_up(server.name, error, may_have_run and each is batch)
            each.fail(failure, lambda operation: not operation.retries_forever)
    left = [each for each in behind if not each.is_dropped]
    behind.clear()
    behind.extend(left)


def too_large(where: str, batch: Batch) -> LimitExceeded:
    return LimitExceeded(
        f"Redis at {where} does not take a request of {len(batch.calls[0].packed):,} bytes, so "
        "nothing changed. Send less, or raise its proto-max-bulk-len and client-query-buffer-limit."
    )


def _gave_up(where: str, error: Exception, may_have_run: bool) -> StoreError:
    if may_have_run:
        return OutcomeUnknown(
            f"Redis at {where} did not confirm the call ({error}). It took effect once or not at "
            "all; repeat it with the same idempotency_key, event_id or unique key to be sure."
        )
    return StoreUnavailable(f"Redis at {where} did not take the call ({error}). Nothing changed.")
