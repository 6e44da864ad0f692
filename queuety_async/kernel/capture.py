"""A logger that writes through structlog and also keeps its lines for the trace."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from queuety_async.model import codec, limits
from queuety_async.model.errors import InvalidValue

_LONGEST_VALUE = 2_000
_Logger = structlog.make_filtering_bound_logger(0)


def _kept(value: Any) -> Any:
    """Logging must never fail an attempt, so what JSON cannot hold is kept as its repr."""
    try:
        encoded = codec.encode(value, "a logged value")
    except InvalidValue:
        return codec.printable(repr(value), _LONGEST_VALUE)
    if len(encoded) <= _LONGEST_VALUE:
        return msgspec.Raw(encoded)
    return codec.printable(value if isinstance(value, str) else encoded, _LONGEST_VALUE)


def capturing_logger(lines: list[dict[str, Any]], **bound: Any) -> FilteringBoundLogger:
    def keep(_: Any, level: str, fields: EventDict) -> EventDict:
        if len(lines) < limits.CAPTURED_LOGS:
            formatted = structlog.processors.format_exc_info(None, level, dict(fields))
            line = {name: _kept(value) for name, value in formatted.items()}
            lines.append(line | {"level": level, "timestamp": datetime.now(UTC)})
        return fields

    output = structlog.get_logger("queuety_async.handler").bind(**bound)
    logger: FilteringBoundLogger = structlog.wrap_logger(output, [keep], _Logger).bind()
    return logger
