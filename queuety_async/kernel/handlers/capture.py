"""A logger that writes as the library does, and also keeps its lines for the trace."""

import contextlib
from datetime import UTC, datetime
from typing import Any, NoReturn

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from queuety_async.model import codec, limits, values
from queuety_async.model.logs import handler_log, safe_repr, unfiltered

_LONGEST_VALUE = 2_000


def _kept(value: Any) -> Any:
    """What JSON cannot hold is kept as its repr."""
    try:
        encoded = values.for_display(value, "a logged value")
    except Exception:
        return codec.printable(safe_repr(value), _LONGEST_VALUE)
    if len(encoded) <= _LONGEST_VALUE:
        return msgspec.Raw(encoded)
    return codec.printable(value if isinstance(value, str) else encoded, _LONGEST_VALUE)


def capturing_logger(lines: list[dict[str, Any]], **bound: Any) -> FilteringBoundLogger:
    """Logging never fails an attempt, whatever is logged and however it is rendered."""
    output = handler_log.bind(**bound)

    def keep_and_write(_: Any, level: str, fields: EventDict) -> NoReturn:
        if len(lines) < limits.CAPTURED_LOGS:
            formatted = structlog.processors.format_exc_info(None, level, dict(fields))
            line = {
                codec.printable(name, _LONGEST_VALUE): _kept(value)
                for name, value in formatted.items()
            }
            lines.append(line | {"level": level, "timestamp": datetime.now(UTC)})
        write = getattr(output, level)
        try:
            write(**{"event": None, **fields})
        except Exception:
            with contextlib.suppress(Exception):
                write(**{"event": None} | {name: safe_repr(each) for name, each in fields.items()})
        raise structlog.DropEvent

    return unfiltered(None, keep_and_write)
