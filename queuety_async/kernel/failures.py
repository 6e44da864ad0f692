"""Turn an exception into the structured error that timelines, jobs and `on_error` get."""

import itertools
import traceback
from pathlib import Path

from queuety_async.model import codec
from queuety_async.model.errors import Permanent, QueuetyError, RetryAfter


class WorkerCrashed(QueuetyError):
    """The work has brought down its worker too many times."""


class NeverFits(QueuetyError):
    """The work costs more than one of its budgets can ever hold."""


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(Path(__file__).parent.parent)


def unwrapped(error: BaseException) -> BaseException:
    """The first `RetryAfter` or `Permanent` of a task group that raised nothing else."""
    while isinstance(error, BaseExceptionGroup) and not error.split((RetryAfter, Permanent))[1]:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> dict[str, str]:
    summary = traceback.TracebackException.from_exception(error)
    # The way from the worker to the handler is the same each time, and tells its author nothing.
    summary.stack[:] = itertools.dropwhile(_is_ours, summary.stack)
    return {
        "message": codec.printable(str(summary) or type(error).__name__, 4_000),
        "class": type(error).__name__,
        "trace": codec.printable("".join(summary.format()), 16_000),
    }
