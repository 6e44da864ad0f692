"""The environment variables that name the Redis."""

import difflib
import os
from pathlib import Path

from queuety_async.model.errors import ConfigurationError

URL = "QUEUETY_REDIS_URL"
ARCHIVE_URL = "QUEUETY_ARCHIVE_URL"
_OURS = (
    *(URL, ARCHIVE_URL, "QUEUETY_DATA_DIR"),
    *("QUEUETY_NAMESPACE", "QUEUETY_APP", "QUEUETY_DASHBOARD_TOKEN"),
)


def data_folder() -> Path:
    return Path(os.environ.get("QUEUETY_DATA_DIR") or ".queuety")


def _meant(name: str) -> str | None:
    folded = name.upper().strip().replace("-", "_")
    if folded.startswith("QUEUETY") and any(word in folded for word in ("REDIS", "VALKEY", "_UR")):
        return URL
    return next(iter(difflib.get_close_matches(folded, _OURS, 1, cutoff=0.86)), None)


def refuse_near_misses() -> None:
    """Without a URL, a misspelt variable would send every write to a private server."""
    for name in sorted(os.environ.keys() - _OURS):
        if meant := _meant(name):
            raise ConfigurationError(
                f"no Redis is named, and the variable {name!r} looks like a misspelling of "
                f"{meant}. Rename it, or set {URL}=embedded to use the embedded server."
            )
