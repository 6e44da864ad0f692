"""Logging for the commands: readable on a terminal, and JSON lines otherwise."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from queuety_async.cli.output import inert, inert_lines


def _make_inert(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
    """Error messages and logged fields hold users' text, which must not steer the terminal."""
    if isinstance(line.get("trace"), str) and "exception" not in line:
        line["exception"] = line.pop("trace").rstrip()
    for key, value in line.items():
        if isinstance(value, str):
            line[key] = inert_lines(value) if key == "exception" else inert(value)
    return line


def _processors(style: str) -> list[Processor]:
    readable = style == "text" or (style == "auto" and sys.stderr.isatty())
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if readable else "iso", utc=not readable),
        structlog.processors.format_exc_info,
    ]
    if not readable:
        return [*common, structlog.processors.JSONRenderer()]
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    return [*common, _make_inert, console]


def configure_logs(level: str = "info", style: str = "auto") -> None:
    """Call this before the user's module is imported, so that its own set-up wins."""
    structlog.configure(
        processors=_processors(style),
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def adopt_standard_logging(level: str, style: str) -> None:
    """Give `logging` the same form. Call this after the import: it yields to the user's set-up."""
    formatter = structlog.stdlib.ProcessorFormatter(
        processors=[
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            *_processors(style),
        ]
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=level.upper(), handlers=[handler])
