"""One proxy that makes the calls of any of the library's objects block.

`queuety_async/sync.pyi` has its types.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GenericAlias, MethodType
from typing import Any, TypeAlias

from queuety_async.kernel.blocking import callbacks, loop
from queuety_async.model.errors import QueuetyError

Run: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Any]

_ENDED = object()


class Blocking:
    """Stands for an app, builder, job, run or handle. Those that its calls give are wrapped too."""

    __slots__ = ("_exits", "_run", "_target")

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, target: Any, run: Run | None = None) -> None:
        self._target = target
        self._run = run

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._target, name)
        return partial(self._call, found) if type(found) is MethodType else found

    def __dir__(self) -> Iterable[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __repr__(self) -> str:
        return f"Blocking({self._target!r})"

    def __eq__(self, other: object) -> bool:
        return bool(self._target == _unwrapped(other))

    def __hash__(self) -> int:
        return hash(self._target)

    def __enter__(self) -> "Blocking":
        if not hasattr(self._target, "until_idle"):
            raise TypeError("only a worker is entered; other blocking calls need no `with`.")
        self._exits = contextlib.ExitStack()
        return self._exits.enter_context(entered(self._target))

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def close(self) -> None:
        self._target._runtime.blocking.close()

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        job = self._target
        client = job._runtime.blocking
        if client.line and client.line_in_use.acquire(False):
            try:
                if client.line:  # It may just have been closed.
                    return Blocking(job._enqueue_directly(client.line, args, kwargs))
            finally:
                client.line_in_use.release()
        return self._call(job.enqueue, *args, **kwargs)

    def migrate_machine(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_back(self._target.migrate_machine, args, kwargs)

    def migrate_machines(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_back(self._target.migrate_machines, args, kwargs)

    def _call_back(self, method: MethodType, args: Any, kwargs: dict[str, Any]) -> Any:
        with callbacks.in_this_thread() as wrap:
            return self._call(method, *map(wrap, args), **{k: wrap(v) for k, v in kwargs.items()})

    def _call(self, method: MethodType, /, *args: Any, **kwargs: Any) -> Any:
        # A query set or a generator is the caller's code, and must not run on the loop.
        take = list if method.__name__ == "enqueue_many" else _unwrapped
        result = method(*map(take, args), **{key: take(each) for key, each in kwargs.items()})
        run = self._run or self._target._runtime.blocking.run
        if type(result) is AsyncGeneratorType:
            return _iterate(result, run)
        try:
            return _wrapped(run(result) if type(result) is CoroutineType else result)
        except QueuetyError as error:
            if handles := getattr(error, "enqueued", None):
                vars(error)["enqueued"] = [_wrapped(each) for each in handles]
            raise


def _unwrapped(value: Any) -> Any:
    if type(value) is Blocking:
        return value._target
    return list(value) if isinstance(value, Generator | map | filter) else value


def _wrapped(value: Any) -> Any:
    if type(value) is list and value and hasattr(value[0], "_runtime"):
        return [Blocking(each) for each in value]
    return Blocking(value) if hasattr(value, "_runtime") else value


def _iterate(items: AsyncGenerator[Any], run: Run) -> Iterator[Any]:
    """The loop closes an async generator that is dropped, so nobody waits for that."""

    async def take() -> Any:
        return await anext(items, _ENDED)

    while (item := run(take())) is not _ENDED:
        yield item


@contextlib.contextmanager
def entered(
    manager: AbstractAsyncContextManager[Any], before_each: Iterable[Callable[[], None]] = ()
) -> Iterator[Blocking]:
    """On a loop of its own, so that handlers there can make blocking calls as any code can."""
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(manager) as made:
        its_loop = portal.call(asyncio.get_running_loop)

        def run(call: Coroutine[Any, Any, Any]) -> Any:
            for prepare in before_each:
                prepare()
            return loop.run(call, its_loop)

        yield Blocking(made, run)
