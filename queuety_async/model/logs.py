"""The library's logger: structlog if the program has set that up, and otherwise `logging`.

structlog is imported for the first line, as that takes longer than importing all of this package.
"""

import logging
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, cast

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger

LOGGER = "queuety_async"


def safe_repr(value: object) -> str:
    try:
        return repr(value)
    except Exception as error:
        return f"<a {type(value).__name__} whose repr raised {type(error).__name__}>"


def to_logging(name: str, level: str, fields: "EventDict") -> NoReturn:
    """A last processor. The record has the attributes `event` and `fields`, for formatters."""
    import structlog

    number = logging.getLevelNamesMapping().get(level.upper(), logging.ERROR)
    # Looked up late: `dictConfig` disables the loggers that exist when it is called.
    logger = logging.getLogger(name)
    if logger.isEnabledFor(number):
        event, exc_info = str(fields.pop("event", "")), fields.pop("exc_info", None)
        details = "".join(f" {key}={safe_repr(value)}" for key, value in fields.items())
        # Error trackers group records by their template, so only the event is in that.
        template, extra = event.replace("%", "%%") + "%s", {"event": event, "fields": fields}
        logger.log(number, template, details, exc_info=exc_info, extra=extra)
    raise structlog.DropEvent


def unfiltered(output: str | None, *processors: Any) -> "FilteringBoundLogger":
    """A logger that ignores structlog's set-up."""
    import structlog

    make: Any = structlog.make_filtering_bound_logger(0)
    return cast("FilteringBoundLogger", make(output, processors, {}))


@cache
def _logger(name: str, is_configured: bool) -> Any:
    import structlog

    if is_configured:
        return structlog.get_logger(name)
    return unfiltered(name, structlog.contextvars.merge_contextvars, to_logging)


class _Logger:
    """Chooses at each line, since a program may set up structlog after importing us."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, method: str) -> Any:
        import structlog

        return getattr(_logger(self._name, structlog.is_configured()), method)


log = cast("FilteringBoundLogger", _Logger(LOGGER))
handler_log = cast("FilteringBoundLogger", _Logger(f"{LOGGER}.handler"))
