"""How an app uses its Redis."""

from typing import Any

import msgspec

from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError
from queuety_async.store.connection.credentials import Provider


class Durability(msgspec.Struct, frozen=True, kw_only=True):
    """Acknowledge a write only once `replicas` have it; with `fsync`, only once it is on disk.

    `fsync` covers the primary and those replicas. It needs Redis 7.2 and the append-only file.
    """

    replicas: int = 0
    fsync: bool = False

    def __post_init__(self) -> None:
        checks.count(self.replicas, "replicas", ConfigurationError, least=0)


class ArchiveSettings(msgspec.Struct, frozen=True):
    """`place` is a URL or a store of obstore. None means $QUEUETY_ARCHIVE_URL, if that is set."""

    place: Any
    after_ms: int
    grace_ms: int


class Settings(msgspec.Struct, frozen=True):
    namespace: str
    shards: int | None
    call_timeout: float
    durability: Durability | None
    allow_eviction: bool
    credentials: Provider | None = None
    archive: ArchiveSettings = ArchiveSettings(None, 0, 0)
    # Otherwise an unused namespace stays so until the first write.
    creates_on_entry: bool = True
    # Whether a call gives up at `call_timeout` itself, and not when a later try has failed.
    is_punctual: bool = False
    # It exports or imports the whole namespace (`batch.lua`).
    is_mover: bool = False
