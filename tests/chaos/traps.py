"""Hold a worker just after a step of archiving or of waking, so that a fault can hit there."""

import asyncio
import contextlib

from queuety_async.kernel.runs import moving
from queuety_async.store.archive.objects import Objects
from queuety_async.store.operations import archiving

STEPS = (
    *("claimed", "exported", "stored", "let_go"),
    *("wanted", "fetched", "half_restored", "restored"),
)
VICTIMS = ("worker", "redis", "archive")


def set_traps(notes):
    """The note `trap-<step>` arms one. Who takes it notes `trapped`, and waits while that lasts."""

    async def passed(step):
        if step in ("let_go", "restored"):
            notes.add(step)
        with contextlib.suppress(FileNotFoundError):
            notes.remove(f"trap-{step}")
            notes.add("trapped")
            while notes.pids("trapped"):
                await asyncio.sleep(0.01)

    def after(holder, name, step_of):
        original = getattr(holder, name)

        async def trapped(*arguments):
            result = await original(*arguments)
            if step := step_of(result, *arguments):
                await passed(step)
            return result

        setattr(holder, name, trapped)

    after(archiving, "take_resting", lambda found, *_: found[1] and "claimed")
    after(moving, "try_export", lambda found, *_: found and "exported")
    after(Objects, "put", lambda *_: "stored")
    after(archiving, "archive", lambda is_archived, *_: is_archived and "let_go")
    after(archiving, "take_due", lambda ids, _, which, *__: which == "waking" and ids and "wanted")
    after(Objects, "get", lambda *_: "fetched")
    after(archiving, "restore", lambda done, *_: "half_restored" if done else "restored")
