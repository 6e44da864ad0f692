"""Make `ctx.interrupted` of what an action left when it was cut off."""

from queuety_async.model import codec
from queuety_async.model.records import Interrupted
from queuety_async.store.operations import runs
from queuety_async.store.operations.views import Remains
from queuety_async.store.shard import Shard


async def read(shard: Shard, run_id: str, remains: Remains) -> Interrupted:
    texts: list[str] = []
    place, end = remains.chunks_before, remains.chunks_after
    while place < end:
        page = await runs.history(shard, run_id, 0, 0, place, False)
        if page is None or not page.chunks:
            break
        for pack in page.chunks:
            if (pack.visit, pack.attempt) == (remains.visit, remains.attempt):
                wanted = pack.texts[max(0, place - pack.earlier) : max(0, end - pack.earlier)]
                texts += (each for each in wanted if isinstance(each, str))
            place = pack.earlier + len(pack.texts)
    saved = zip(remains.saved[::2], map(codec.decode, remains.saved[1::2]), strict=True)
    return Interrupted("".join(texts), dict(saved))
