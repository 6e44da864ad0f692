"""Tell Redis's errors apart, in the same way on every version of redis-py."""

from typing import Any

from redis.asyncio.connection import DefaultParser
from redis.exceptions import AskError, MovedError, TryAgainError

# A replica, a failing disk, too few replicas, and maxmemory. Reads go on under each.
REFUSED_WRITE = ("READONLY", "MISCONF", "NOREPLICAS", "OOM")
_REDIRECTIONS = {"ASK": AskError, "MOVED": MovedError, "TRYAGAIN": TryAgainError}


class Parser(DefaultParser):  # type: ignore[misc,valid-type]
    """Older versions drop an error's code, and know redirections only in their Cluster client."""

    @classmethod
    def parse_error(cls, response: str) -> Any:
        code, _, rest = response.partition(" ")
        redirection = _REDIRECTIONS.get(code)
        error: Any = redirection(rest) if redirection else super().parse_error(response)
        error.status_code = code
        return error


def error_code(error: object) -> str | None:
    """The first word of Redis's error reply, such as ERR or OOM. None for anything else."""
    return getattr(error, "status_code", None)
