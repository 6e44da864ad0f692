"""Turn an exception into the structured error that timelines, jobs and `on_error` get."""

import traceback

from queuety_async.model import codec
from queuety_async.model.errors import QueuetyError


class WorkerCrashed(QueuetyError):
    """The work has brought down its worker too many times."""


class NeverFits(QueuetyError):
    """The work costs more than one of its budgets can ever hold."""


def describe(error: BaseException) -> dict[str, str]:
    summary = traceback.TracebackException.from_exception(error)
    return {
        "message": codec.printable(str(summary) or type(error).__name__, 4_000),
        "class": type(error).__name__,
        "trace": codec.printable("".join(summary.format()), 16_000),
    }
