"""Which keys an effect touches on its target's shard, so that a call can declare them."""

from collections.abc import Iterable

from queuety_async.model import ids
from queuety_async.store.messages import Effect
from queuety_async.store.shard import Shard


def keys_of(shard: Shard, kind: str, target: str) -> tuple[str, ...]:
    return shard.keys.run(target) if kind in ("send", "start", "cancel", "listen", "report") else ()


def declare(shard: Shard, effects: Iterable[Effect]) -> tuple[list[str], list[str]]:
    """The keys and lanes of the effects that are for this shard."""
    local = [effect for effect in effects if ids.shard_of(effect.target) == shard.number]
    keys = [key for effect in local for key in keys_of(shard, effect.kind, effect.target)]
    return keys, [effect.body.lane for effect in local if effect.kind == "enqueue"]
