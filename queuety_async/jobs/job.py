"""What `@app.job` returns: the function, with ways to enqueue it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast

import msgspec

from queuety_async.jobs import bulk
from queuety_async.jobs.enqueue_options import CallOptions, EnqueueOptions, split
from queuety_async.jobs.handle import JobHandle
from queuety_async.jobs.handler import JobHandler
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.filled_jobs import Facts
from queuety_async.kernel.immutable import Immutable
from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks
from queuety_async.model.enums import Priority
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.policy import DEFAULT_QUEUE, Policy, check_resources, to_policy
from queuety_async.model.table import FilledJob
from queuety_async.store.operations import jobs
from queuety_async.store.operations.messages import Effect
from queuety_async.store.shard import Shard
from queuety_async.store.store import Store
from queuety_async.store.task_names import lane_of

if TYPE_CHECKING:
    from queuety_async.store.direct import DirectLine
    from queuety_async.sync import BlockingJob

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
OwnParameters = ParamSpec("OwnParameters")
Returned = TypeVar("Returned")


class Job(Immutable, Generic[Parameters, Result]):
    """A function that a worker runs later, with its options."""

    def __init__(
        self,
        runtime: Runtime,
        handler: JobHandler,
        overrides: Policy = Policy(),  # noqa: B008
        options: EnqueueOptions | None = None,
    ) -> None:
        super().__init__()
        functools.update_wrapper(cast(Any, self), handler.source, updated=())
        self.name = handler.name
        self._runtime = runtime
        self._handler = handler
        self._overrides = overrides
        self._options = options or handler.enqueue_options
        policy = overrides.over(handler.policy)
        self.queue = policy.queue or DEFAULT_QUEUE
        self.priority = Priority.NORMAL if policy.priority is None else policy.priority
        self._lane = lane_of(self.priority, self.queue)
        stored = msgspec.structs.replace(overrides, queue=None, priority=None)
        self._stored_policy = None if stored == Policy() else stored
        delay, at = self._options.delay, self._options.at
        self._is_plain = self._options == EnqueueOptions()
        self._has_terms = self._options != EnqueueOptions(delay, at)
        self._when = () if delay is None and at is None else (delay or 0, at or False)
        self._around = self._spec_around()

    @property
    def sync(self) -> "BlockingJob[Parameters, Result]":
        """The same calls, blocking."""
        return Blocking(self)  # type: ignore[return-value]

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """The same job, enqueued differently.

        `unique` is True to compare arguments, or a key: while a job with that key is live,
        enqueueing returns that one. An `idempotency_key` also holds for `idempotent_for`, a day,
        after its job has ended. With `debounce`, each enqueue of a key puts the start off by that
        long, and the latest arguments are used.
        """
        title, (own, rest) = self._handler.title, split(options, CallOptions)
        overrides = to_policy(rest, title).over(self._overrides)
        if callable(overrides.cost):
            raise DefinitionError(f"a cost function for {title} belongs in its @app.job.")
        check_resources(overrides.over(self._handler.policy), title)
        changed = self._options.changed(own, title)
        self._handler.check_templates(overrides, changed)
        derived = type(self)(self._runtime, self._handler, overrides, changed)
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
        self, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> JobHandle[Result]:
        """Store one call of the job. The arguments are checked against its annotations."""
        arguments = self._encode(args, kwargs)
        store = self._runtime.store
        with self._runtime.enqueueing(self.name, self.queue, None):
            if self._has_terms:
                shard, job_id, job = self._plan(store, store.next_shard(), arguments)
                (job_id,) = await jobs.enqueue(shard, self._lane, [job_id, job])
                return JobHandle(self._runtime, job_id)
            shard, spec = store.next_shard(), self._spec(arguments)
            job_id = shard.new_id()
            items = [job_id, spec, *self._when]
            await jobs.enqueue_plain(shard, self._lane, items, len(spec), bool(self._when))
        return JobHandle(self._runtime, job_id)

    def _enqueue_directly(
        self, line: "DirectLine", args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> JobHandle[Result]:
        """`enqueue` for a blocking caller, which has no batch to share."""
        arguments = self._encode(args, kwargs)
        with self._runtime.enqueueing(self.name, self.queue, None):
            if self._is_plain:
                job_id, lane = line.shard.new_id(), self._lane
                line.call(jobs.ENQUEUE_DUE, (lane, (job_id, self._spec(arguments))), lane)
            else:
                _, job_id, job = self._plan(None, line.shard, arguments)
                (job_id,) = line.call(jobs.ENQUEUE, ((job_id, job),), self._lane)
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
            groups = (self._groups_with_terms if self._has_terms else self._plain_groups)(encoded)
            return await bulk.send(groups, len(encoded), partial(JobHandle, self._runtime))

    def _plain_groups(self, encoded: list[str]) -> Iterator[bulk.Group]:
        store, specs = self._runtime.store, [self._spec(arguments) for arguments in encoded]

        def send(places: Sequence[int], size: int) -> bulk.Group:
            shard, when = store.next_shard(), self._when
            flat: list[Any] = [
                part for place in places for part in (shard.new_id(), specs[place], *when)
            ]
            reply = jobs.enqueue_plain(shard, self._lane, flat, size, bool(when))
            return bulk.Group(places, reply, flat[:: 2 + len(when)])

        return itertools.starmap(send, bulk.split(range(len(specs)), specs))

    def _groups_with_terms(self, encoded: list[str]) -> Iterator[bulk.Group]:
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

    def _spec_around(self, *later: Any) -> tuple[str, str]:
        return jobs.spec_around_arguments(
            self.name, self.queue, self.priority, self._stored_policy, *later
        )

    def _spec(self, arguments: str) -> str:
        carrier = self._runtime.carrier()
        before, after = self._spec_around(None, carrier) if carrier else self._around
        return before + arguments + after

    def _key(self, arguments: str) -> str | None:
        options = self._options
        if options.idempotency_key:
            return f"{self.name}\n!{options.idempotency_key}"
        if isinstance(options.unique, str):
            return f"{self.name}\n={options.unique}"
        if not (options.unique or options.debounce):
            return None
        return f"{self.name}\n#{self._handler.fingerprint(arguments)}"

    def _plan(
        self, store: Store | None, shard: Shard, arguments: str
    ) -> tuple[Shard, str, jobs.Job]:
        """A key decides the shard; otherwise it is the one given."""
        key, options = self._key(arguments), self._options
        order = options.ordered_by and self._handler.order_of(options.ordered_by, arguments)
        if order and key:
            # It is on the shard of its order, where jobs of most other orders could not see it.
            key = f"{order}\n{key}"
        if store and (place := order or key):
            shard = store.shard_for_key(place)
        keep_ms, expires = options.keep_ms, bool(options.expires or options.expires_at)
        before, after = self._spec_around(key, self._runtime.carrier(), order, keep_ms, expires)
        job = jobs.Job(
            spec=before + arguments + after,
            lane=self._lane,
            key=key,
            order=order,
            keep_ms=keep_ms,
            expires=expires,
            expires_in_ms=options.expires,
            expires_at_ms=options.expires_at,
            delay_ms=options.debounce or options.delay,
            at_ms=options.at,
            debounce=bool(options.debounce),
        )
        return shard, shard.new_id(), job

    def _effect(self, shard: Shard, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Effect:
        _, job_id, job = self._plan(self._runtime.open_store, shard, self._encode(args, kwargs))
        return Effect("enqueue", job_id, job)

    def _use_in(self, where: str) -> None:
        self._unused = False
        if not self._is_plain:
            raise DefinitionError(f"a job in {where} cannot have {self._options.given[0]}.")

    def _batched(self, runtime: Runtime, options: Mapping[str, Any]) -> tuple[str, Any]:
        """The name of the action that runs it in a `for_each`, and that step's options."""
        self._use_in("for_each()")
        handler = self._handler
        if runtime is not self._runtime:
            raise DefinitionError(f"for_each() has {handler.title} of another app.")
        handler.check_templates(to_policy(options, handler.title), self._options)
        return handler.label, self._overrides.as_options() | dict(options)

    def _filled(self, where: str, facts: Facts) -> FilledJob:
        self._use_in(where)
        self._handler.check_takes(facts, where)
        arguments = tuple(self._handler.parameters)
        return FilledJob(self.name, self.queue, self.priority, arguments, self._stored_policy)


class JobFunction(Job[Parameters, Result], Generic[Parameters, Result, OwnParameters, Returned]):
    """A job that can still be called as the function that it was."""

    def __call__(self, *args: OwnParameters.args, **kwargs: OwnParameters.kwargs) -> Returned:
        """Call the function here and now, with no queue."""
        return cast(Returned, self._handler.source(*args, **kwargs))


def checked_copy(
    job: Job[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments by name, for an `enqueue` that is to come and must not refuse them."""
    encoded = job._encode(args, kwargs)
    if template := job._options.ordered_by:
        job._handler.order_of(template, encoded)
    return dict(job._handler.arguments_form.read(encoded))
