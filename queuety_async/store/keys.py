"""The name of every key and channel. `docs/storage.md` describes what they hold.

A name is `<namespace>:{<tag>}:<part>`. The tag comes first among braces, so nothing that a user
names can move a key to another slot.
"""

import itertools
import re
from functools import cache

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from queuety_async.model import checks, limits
from queuety_async.model.errors import ConfigurationError

# Each earlier format is read as it is, and is marked as this one by the first write.
FORMAT = 2

# Each shard has these. A script call declares them in this order, as far as its operations reach
# (`linker.reach`), so those of the commonest operations come first.
FIXED = (
    "meta",
    # Never written. With a key missing, a Cluster holds back a script while its slot migrates.
    "absent",
    *("workers", "jobs", "ready", "lanes", "queues", "job_states", "briefs"),
    *("job_keys", "job_watchers", "timers", "job_timers", "parked", "counts", "index"),
    *("definitions", "run_keys", "undelivered", "outbox", "resting", "waking", "garbage"),
    *("worker_notes", "schedules", "definition_uses"),
    *("limits", "usage", "holders", "tickets", "lines", "line_places", "turns"),
)

# The start of the names that end in an id, a lane, a minute or a client.
NAMES = {
    "run": "r:",
    "side": "s:",
    "timeline": "t:",
    "chunks": "c:",
    "lane": "q:",
    "statistics": "statistics:",
    "work": "work",
    "client": "client:",
}


def check_namespace(namespace: object) -> str:
    checked = checks.name(namespace, "namespace", ConfigurationError)
    if not re.fullmatch(r"[\w.:/-]+", checked):
        raise ConfigurationError(
            f"the namespace {checked!r} may hold only letters, digits and the marks _ . : / -."
        )
    return checked


@cache
def _tag(shard: int) -> int:
    """A hash tag placed so that the first 2, 4, 8... shards are spread evenly over the slots."""
    width = REDIS_CLUSTER_HASH_SLOTS // limits.SHARDS
    stretch = int(f"{shard:08b}"[::-1], 2)
    return next(tag for tag in itertools.count() if key_slot(b"%d" % tag) // width == stretch)


class Keys:
    def __init__(self, namespace: str, shard: int) -> None:
        self.prefix = f"{namespace}:{{{_tag(shard)}}}:"
        self._run, self._side, self._timeline = (
            self.named(part, "") for part in ("run", "side", "timeline")
        )

    def fixed(self, name: str) -> str:
        return self.prefix + name

    def named(self, part: str, ending: str) -> str:
        return self.prefix + NAMES[part] + ending

    def run(self, run_id: str) -> tuple[str, ...]:
        return self._run + run_id, self._side + run_id, self._timeline + run_id

    def run_with_chunks(self, run_id: str) -> tuple[str, ...]:
        return *self.run(run_id), self.named("chunks", run_id)

    def side(self, owner_id: str) -> str:
        return self._side + owner_id
