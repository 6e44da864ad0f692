"""The names of what `.sync` gives, for annotations. One proxy is all of them; see `sync.pyi`."""

from typing import Any

from queuety_async.kernel.blocking.proxy import Blocking


def __getattr__(name: str) -> Any:
    if name.startswith("Blocking"):
        return Blocking
    raise AttributeError(name)
