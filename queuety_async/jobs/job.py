"""What `@app.job` returns: the function, with ways to enqueue it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast

import msgspec

from queuety_async.jobs import bulk
from queuety_async.jobs.handle import JobHandle
from queuety_async.jobs.handler import JobHandler
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.filled_jobs import Facts
from queuety_async.kernel.immutable import Immutable
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.enums import Priority
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.policy import DEFAULT_QUEUE, Options, Policy, check_resources, to_policy
from queuety_async.model.table import FilledJob
from queuety_async.store.operations import jobs
from queuety_async.store.operations.messages import Effect
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store
from queuety_async.store.task_names import lane_of

if TYPE_CHECKING:
    from queuety_async.sync import BlockingJob

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
OwnParameters = ParamSpec("OwnParameters")
Returned = TypeVar("Returned")


class Timing(msgspec.Struct, frozen=True):
    delay_ms: int | None = None
    at_ms: int | None = None
    unique: bool | str = False
    debounce: bool = False


class Job(Immutable, Generic[Parameters, Result]):
    def __init__(
        self,
        runtime: Runtime,
        handler: JobHandler,
        overrides: Policy = Policy(),  # noqa: B008
        timing: Timing = Timing(),  # noqa: B008
    ) -> None:
        super().__init__()
        functools.update_wrapper(cast(Any, self), handler.source, updated=())
        self.name = handler.name
        self._runtime = runtime
        self._handler = handler
        self._overrides = overrides
        self._timing = timing
        policy = overrides.over(handler.policy)
        self.queue = policy.queue or DEFAULT_QUEUE
        self.priority = Priority.NORMAL if policy.priority is None else policy.priority
        self._lane = lane_of(self.priority, self.queue)
        stored = msgspec.structs.replace(overrides, queue=None, priority=None)
        self._stored_policy = None if stored == Policy() else stored
        self._is_plain = timing == Timing()
        self._around = self._spec_around(None, None)

    @property
    def sync(self) -> "BlockingJob[Parameters, Result]":
        """The same calls, blocking."""
        return cast("BlockingJob[Parameters, Result]", Blocking(self))

    def with_options(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        unique: bool | str | None = None,
        debounce: Duration | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The same job, enqueued differently.

        `unique` is True to compare arguments, or a key: while a job with that key is live,
        enqueueing returns that one. With `debounce`, each enqueue of a key puts the start off by
        that long, and the latest arguments are used.
        """
        title = self._handler.title
        overrides = to_policy(options, title).over(self._overrides)
        if callable(overrides.cost):
            raise DefinitionError(f"a cost function for {title} belongs in its @app.job.")
        check_resources(overrides.over(self._handler.policy), title)
        self._handler.check_templates(overrides)
        timing = self._timing
        if [delay, at, debounce].count(None) < 2:
            raise InvalidValue("give only one of delay, at and debounce.")
        if at is not None:
            if not isinstance(at, datetime) or at.utcoffset() is None:
                raise InvalidValue("at= takes a datetime with a time zone.")
            timing = Timing(at_ms=-int(-at.timestamp() * 1000 // 1), unique=timing.unique)
        elif delay is not None:
            timing = Timing(checks.milliseconds(delay, "delay"), unique=timing.unique)
        elif debounce is not None:
            pause = checks.milliseconds(debounce, "debounce", least=1)
            timing = Timing(pause, unique=timing.unique, debounce=True)
        if unique is not None:
            key = unique if isinstance(unique, bool) else checks.key(unique, "unique")
            timing = msgspec.structs.replace(timing, unique=key)
        derived = type(self)(self._runtime, self._handler, overrides, timing)
        derived._came_from(self)
        return derived

    def _discarded(self) -> str:
        return (
            f"the result of {self.name}.with_options() was discarded, so its options have no "
            "effect. It returns a new job: write `job.with_options(...).enqueue(...)`."
        )

    def _encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        self._unused = False
        return self._handler.encode_arguments(args, kwargs)

    async def enqueue(
        self, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> JobHandle[Result]:
        arguments = self._encode(args, kwargs)
        store = self._runtime.store
        with self._runtime.enqueueing(self.name, self.queue, None):
            if not self._is_plain:
                return await self._enqueue_timed(arguments)
            shard, spec = store.next_shard(), self._spec(arguments)
            job_id = shard.new_id()
            await jobs.enqueue_due(shard, self._lane, [job_id, spec], len(spec))
        return JobHandle(self._runtime, job_id)

    async def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[JobHandle[Result]]:
        """Enqueue a job for each dict of arguments. If any is invalid, none is enqueued.

        If Redis fails midway, the error's `enqueued` has a handle, or None, for each call.
        """
        encoded, self._unused = [], False
        for number, kwargs in enumerate(calls):
            try:
                if not isinstance(kwargs, Mapping):
                    raise InvalidValue(f"arguments are a dict, not {checks.shown(kwargs)}.")
                encoded.append(self._handler.encode_arguments((), kwargs))
            except InvalidValue as error:
                raise type(error)(f"item {number} of enqueue_many: {error}") from None
        with self._runtime.enqueueing(self.name, self.queue, len(encoded)):
            groups = self._due_groups(encoded) if self._is_plain else self._timed_groups(encoded)
            return await bulk.send(groups, len(encoded), partial(JobHandle, self._runtime))

    def _due_groups(self, encoded: list[str]) -> Iterator[bulk.Group]:
        store, specs = self._runtime.store, [self._spec(arguments) for arguments in encoded]

        def send(places: Sequence[int], size: int) -> bulk.Group:
            shard = store.next_shard()
            flat = [part for place in places for part in (shard.new_id(), specs[place])]
            return bulk.Group(places, jobs.enqueue_due(shard, self._lane, flat, size), flat[::2])

        return itertools.starmap(send, bulk.split(range(len(specs)), specs))

    def _timed_groups(self, encoded: list[str]) -> Iterator[bulk.Group]:
        store, by_shard = self._runtime.store, defaultdict[Shard, list[int]](list)
        plans = [self._plan(store, store.next_shard(), arguments) for arguments in encoded]
        for place, (shard, _, _) in enumerate(plans):
            by_shard[shard].append(place)

        def send(shard: Shard, places: Sequence[int]) -> bulk.Group:
            flat = [part for place in places for part in plans[place][1:]]
            return bulk.Group(places, jobs.enqueue(shard, self._lane, flat))

        return (
            send(shard, part)
            for shard, places in by_shard.items()
            for part, _ in bulk.split(places, encoded)
        )

    async def _enqueue_timed(self, arguments: str) -> JobHandle[Result]:
        store = self._runtime.store
        shard, job_id, job = self._plan(store, store.next_shard(), arguments)
        return JobHandle(self._runtime, (await jobs.enqueue(shard, self._lane, [job_id, job]))[0])

    def _spec_around(self, key: str | None, carrier: str | None) -> tuple[str, str]:
        return jobs.spec_around_arguments(
            self.name, self.queue, self.priority, self._stored_policy, key, carrier
        )

    def _spec(self, arguments: str, key: str | None = None) -> str:
        carrier = self._runtime.carrier()
        before, after = self._spec_around(key, carrier) if key or carrier else self._around
        return before + arguments + after

    def _key(self, arguments: str) -> str | None:
        unique = self._timing.unique
        if isinstance(unique, str):
            return f"{self.name}\n={unique}"
        if not (unique or self._timing.debounce):
            return None
        return f"{self.name}\n#{self._handler.fingerprint(arguments)}"

    def _plan(
        self, store: Store | None, shard: Shard, arguments: str
    ) -> tuple[Shard, str, jobs.Job]:
        """A key decides the shard; otherwise it is the one given."""
        key, timing = self._key(arguments), self._timing
        if key and store:
            shard = store.shard_for_key(key)
        spec = self._spec(arguments, key)
        job = jobs.Job(spec, self._lane, timing.delay_ms, timing.at_ms, key, timing.debounce)
        return shard, shard.new_id(), job

    def _effect(self, shard: Shard, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Effect:
        _, job_id, job = self._plan(self._runtime.open_store, shard, self._encode(args, kwargs))
        return Effect("enqueue", job_id, job)

    def _filled(self, where: str, facts: Facts) -> FilledJob:
        self._unused = False
        if not self._is_plain:
            raise DefinitionError(f"a job in {where} cannot have delay, at, unique or debounce.")
        self._handler.check_takes(facts, where)
        arguments = tuple(self._handler.parameters)
        return FilledJob(self.name, self.queue, self.priority, arguments, self._stored_policy)


class JobFunction(Job[Parameters, Result], Generic[Parameters, Result, OwnParameters, Returned]):
    """A job that can still be called as the function that it was."""

    def __call__(self, *args: OwnParameters.args, **kwargs: OwnParameters.kwargs) -> Returned:
        """Call the function here and now, with no queue."""
        return cast(Returned, self._handler.source(*args, **kwargs))
