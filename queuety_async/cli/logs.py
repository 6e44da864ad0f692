"""Logging for the commands: readable on a terminal, and JSON lines otherwise."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logs(level: str = "info") -> None:
    """Call this before the user's module is imported, so that its own set-up wins."""
    ending: list[Processor] = [structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        ending = [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
    else:
        ending.insert(0, structlog.processors.format_exc_info)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *ending,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
