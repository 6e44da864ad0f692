"""Try what the library needs of a node, and name what it lacks. Nothing here stores anything."""

import hashlib
from functools import cache, partial
from importlib.resources import files
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from queuety_async.store.connection.errors import REFUSED_WRITE, error_code
from queuety_async.store.connection.server import ask, ask_all
from queuety_async.store.keys import FIXED, NAMES, Keys
from queuety_async.store.settings import Settings
from queuety_async.store.transport.hints import subscribe

# With no flags, a server that refuses writes refuses to start it.
_WOULD_WRITE = "#!lua\nreturn 1"
_CHANNELS = ("work", "client")


@cache
def _probe() -> str:
    return (files("queuety_async.store") / "lua" / "probe.lua").read_text("utf-8")


def _run(source: str, keys: Keys, *arguments: str) -> list[tuple[Any, ...]]:
    """Not by EVAL, which the least ACL does not grant."""
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return [("SCRIPT", "LOAD", source), ("EVALSHA", sha, 1, keys.fixed("meta"), *arguments)]


def is_denied(reply: object) -> bool:
    """Whether a command is unknown or forbidden, and not just refused for the moment."""
    # WAIT is an ERR on a replica, which is there to be read.
    return error_code(reply) == "NOPERM" or (
        error_code(reply) == "ERR" and "replica instances" not in str(reply)
    )


class Trial:
    """Its `commands` can share a round trip with others."""

    def __init__(self, settings: Settings, shard: int) -> None:
        self._pattern = f"{settings.namespace}:*"
        self._keys = keys = Keys(settings.namespace, shard)
        samples = [keys.named(part, "0") for part in NAMES if part not in _CHANNELS]
        self._channels = keys.named("work", ""), keys.named("client", "0")
        self.commands = _run(_probe(), keys, *self._channels, *map(keys.fixed, FIXED), *samples)
        self.commands.append(("PING",))
        if wanted := settings.durability:
            self.commands.append(("WAITAOF", 0, 0, 1) if wanted.fsync else ("WAIT", 0, 1))

    async def lacking(self, connection: AbstractConnection, replies: list[Any]) -> list[str]:
        """Leaves the connection subscribed. Raises an error that another try may not meet."""
        names = ["SCRIPT LOAD", *(command[0] for command in self.commands[1:])]
        lacking = [
            f"{name} ({str(reply).strip(' .')})"
            for name, reply in zip(names, replies, strict=True)
            if is_denied(reply)
        ]
        loaded, found = replies[:2]
        if is_denied(loaded) or is_denied(found):
            return lacking
        if isinstance(found, ResponseError):
            raise found
        commands, keys, cannot_publish = ([each.decode() for each in part] for part in found)
        lacking += commands
        if keys:
            lacking.append(f"keys such as {keys[0]} (~{self._pattern})")
        return lacking + await self._lacking_for_hints(connection, cannot_publish)

    async def _lacking_for_hints(
        self, connection: AbstractConnection, cannot_publish: list[str]
    ) -> list[str]:
        channels = f"on the namespace's channels (&{self._pattern})"
        try:
            sharded = await subscribe(partial(ask, connection), self._channels)
        except ResponseError as error:
            if error_code(error) == "OOM":
                return []  # A full Redis 8 takes no subscriber, but has checked its rights.
            if not is_denied(error):
                raise
            return [f"subscribing {channels} ({str(error).strip(' .')})"]
        publish = "SPUBLISH" if sharded else "PUBLISH"
        return [f"{publish} {channels}"] if publish in cannot_publish else []


async def write_refusal(connection: AbstractConnection, keys: Keys) -> str | None:
    """Why the node would refuse new work, if it would."""
    _, reply = await ask_all(connection, *_run(_WOULD_WRITE, keys))
    code = error_code(reply)
    return f"{code} {str(reply).removeprefix(f'{code} ')}" if code in REFUSED_WRITE else None
