"""The calls that go to a shard in one script call, and the callers that wait for them."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args

import msgspec

from queuety_async.model.errors import OutcomeUnknown
from queuety_async.model.logs import log
from queuety_async.store import linker

Reply = TypeVar("Reply")

# The hook makes a subclass of str plain, and raises TypeError for anything else.
pack = msgspec.msgpack.Encoder(enc_hook=str.__str__).encode
# Few enough calls that a busy client fills a second batch, and works while Redis runs the first.
_MOST_CALLS, _MOST_ITEMS, _MOST_BYTES = 64, 1000, 1_000_000
# A batch is full when its load, in bytes, reaches this. Each call or item counts for its share.
FULL, CALL_LOAD, ITEM_LOAD = _MOST_BYTES, _MOST_BYTES // _MOST_CALLS, _MOST_BYTES // _MOST_ITEMS
# With the fixed keys and known lanes, this stays under the 3,999 arguments that some services take.
KEY_LOAD = _MOST_BYTES // 3000
# No MessagePack starts so (`stubs.lua`).
_ABSENT = b"\xc1"


class Access(IntEnum):
    """What an operation may do to a shard. A batch has the highest of its calls'."""

    # Works while Redis refuses writes.
    READS = 0
    # Also asks to be told of a change, which no format forbids.
    WATCHES = 1
    # Fixes the namespace's layout, if it is the first to write in this format.
    WRITES = 2
    # A full Redis refuses it.
    ADDS_WORK = 3


class Operation(Generic[Reply]):
    """A file under `lua/`. Its reply is decoded as the type in brackets: `Operation[int]("name")`.

    One that `routes` may enqueue a run's task, on a lane that only Lua knows. One that
    `retries_forever` is resent for as long as it takes, because a worker cannot go on without
    knowing its outcome. One that `only_looks` at a run leaves it in the archive.
    """

    def __init__(
        self,
        name: str,
        access: Access = Access.WRITES,
        *,
        routes: bool = False,
        retries_forever: bool = False,
        only_looks: bool = False,
    ) -> None:
        self.name = name
        self.access = access
        self.routes = routes
        self.retries_forever = retries_forever
        self.only_looks = only_looks or access <= Access.WATCHES

    @cached_property
    def decode(self) -> Callable[[bytes], Reply]:
        """The hook makes a `Lane`, or any other subclass of str."""
        (reply,) = get_args(vars(self)["__orig_class__"])
        return msgspec.msgpack.Decoder(reply, dec_hook=lambda kind, text: kind(text)).decode

    @cached_property
    def reach(self) -> int:
        return linker.reach(self.name)


_SKIPPING = Operation[bool]("skip", Access.READS)
_SKIP = pack((_SKIPPING.name,))


class Call(msgspec.Struct):
    """A merged call is packed late, since more items may join it until the batch is sent."""

    operation: Operation[Any]
    packed: bytes
    futures: list[asyncio.Future[Any]]
    head: tuple[Any, ...] | None = None
    items: list[Any] = []
    keys: Sequence[str] = ()
    lanes: Collection[str] = ()

    def resolve(self, reply: bytes | list[bytes], recall: Callable[["Call", bytes], None]) -> None:
        """`recall` takes over a call that needs an archived run."""
        if not isinstance(reply, bytes):
            cause = linker.located(reply[0].decode(errors="replace"))
            return self.fail(OutcomeUnknown(f"Redis could not run {self.operation.name}: {cause}"))
        if self.futures:
            try:
                value = self.operation.decode(reply)
            except ValueError as error:
                if reply.startswith(_ABSENT):
                    return recall(self, reply[1:])
                return self.fail(
                    OutcomeUnknown(f"{self.operation.name} read damaged data: {error}")
                )
            for future in self.futures:
                if not future.done():
                    future.set_result(value)
        return None

    def fail(self, error: Exception) -> None:
        """Tell the callers, and keep the call's place so that a resend lines up."""
        if not self.futures and not self.is_dropped:
            log.error("store_call_failed", operation=self.operation.name, error=str(error))
        for future in self.futures:
            if not future.done():
                future.set_exception(type(error)(*error.args))
        self.packed, self.futures, self.head = _SKIP, [], None

    @property
    def is_dropped(self) -> bool:
        return self.packed is _SKIP


class Batch:
    __slots__ = ("calls", "created", "keys", "lanes", "load", "merging", "operations")

    def __init__(self, created: float) -> None:
        self.created = created
        self.calls: list[Call] = []
        self.keys: list[str] = []
        self.lanes: set[str] = set()
        self.merging: dict[Operation[Any], Call] = {}
        self.operations: set[Operation[Any]] = set()
        self.load = 0

    def packed_calls(self) -> list[bytes]:
        for call in self.calls:
            if call.head is not None:
                call.packed, call.head = pack((call.operation.name, *call.head, call.items)), None
        return [call.packed for call in self.calls]

    def take(self, access: Access) -> "Batch":
        """Move the calls of this access to a batch of their own, leaving their places."""
        taken = Batch(self.created)
        taken.keys, taken.lanes = self.keys, self.lanes
        for place, call in enumerate(self.calls):
            if call.operation.access is access and not call.is_dropped:
                taken.calls.append(call)
                self.calls[place] = Call(_SKIPPING, _SKIP, [])
        taken._recount()
        self._recount()
        return taken

    def after(self, answered: int) -> "Batch":
        """The calls that a reply left out for its size. No more may join them."""
        self.calls, self.load = self.calls[answered:], FULL
        self._recount()
        return self

    def fail(self, error: Exception, which: Callable[[Operation[Any]], bool] | None = None) -> None:
        for call in self.calls:
            if which is None or which(call.operation):
                call.fail(error)
        self._recount()

    def _recount(self) -> None:
        self.merging.clear()
        self.operations = {_SKIPPING if c.is_dropped else c.operation for c in self.calls}

    @property
    def access(self) -> Access:
        return max([operation.access for operation in self.operations])

    @property
    def is_dropped(self) -> bool:
        return all(call.is_dropped for call in self.calls)
