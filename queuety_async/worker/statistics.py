"""Write what the worker has counted of its handlers."""

import anyio

from queuety_async.store import queues
from queuety_async.worker.shift import Shift

_EVERY_SECONDS = 1


class Statistics:
    def __init__(self, shift: Shift) -> None:
        self._shift = shift

    async def run(self) -> None:
        while True:
            await anyio.sleep(_EVERY_SECONDS)
            await self.write()

    async def write(self) -> None:
        if counts := self._shift.tally.take():
            shard = self._shift.store.shards[0]
            await queues.record_statistics(shard, shard.courier.clock_ms() // 60_000, counts)
