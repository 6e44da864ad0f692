"""An attempt of a job."""

import contextlib
from functools import lru_cache
from typing import Any

import msgspec

from queuety_async.jobs import on_dead
from queuety_async.jobs.handler import JobHandler
from queuety_async.kernel.handlers import failures
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.handlers.handler import label
from queuety_async.kernel.runs.verdicts import LacksCode
from queuety_async.model import codec
from queuety_async.model.errors import InvalidValue
from queuety_async.model.logs import log
from queuety_async.model.policy import Policy
from queuety_async.store.operations import jobs, runs
from queuety_async.store.operations.jobs import Detail, Ending, Spec
from queuety_async.store.task_names import lane_of
from queuety_async.worker.tasks.attempt import Work

# Nobody hears the outcome of a shared operation, and a server may refuse a large one.
_LARGEST_SHARED_RESULT = 100_000
_NO_SPEC = msgspec.Raw(msgspec.msgpack.encode(False))


@lru_cache(maxsize=1024)
def _template_keys(groups: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(Policy(groups=groups).template_keys())


class JobWork(Work):
    handler: JobHandler
    # None if the claim left it out for its size.
    stored_spec: msgspec.Raw | None
    stored_detail = ""
    _spec: Spec
    _earlier = Detail()
    _has_recorded = False

    async def perform(self) -> None:
        if self.stored_detail == "stale":
            return await self.drop()
        if self.stored_spec is None:
            self.stored_spec = await jobs.spec_of(self.shard, self.ref)
        try:
            self._spec = spec = jobs.read_spec(self.stored_spec)[1]
            if self.stored_detail:
                self._earlier = jobs.read_detail(self.stored_detail)
        except ValueError as error:
            return await self._bury_damaged(error)
        handler = self.core.runtime.registry.find("job", spec.handler, JobHandler)
        if handler is None:
            return await self.leave_for_another_worker([label("job", spec.handler)])
        self.handler = handler
        self.policy = handler.policy if spec.policy is None else spec.policy.over(handler.policy)
        if self.stored_detail or self.lost:
            self.number = self._earlier.attempts + self.lost + 1
            self.failures = self._earlier.failures
        return await self.attempt()

    async def _bury_damaged(self, error: ValueError) -> None:
        if self.stored_spec == _NO_SPEC:
            log.warning("entry_without_job_dropped", lane=self.lane, entry=self.entry)
            return await self.drop()
        damage = failures.describe(InvalidValue(f"the stored job cannot be decoded: {error}"))
        log.error("job_undecodable", id=self.ref, error=str(error))
        detail, spec = codec.text(Detail(error=damage)), getattr(self, "_spec", None)
        name = spec.handler if spec else jobs.handler_of_damaged(self.stored_spec or _NO_SPEC)
        handler = self.core.runtime.registry.find("job", name, JobHandler)
        effects = on_dead.effects(self.shard, self.ref, handler, spec, damage)
        await self.leave_wait_queues()
        lane = self.own_lane.needing(())
        return await self._finish(Ending("buried", detail, lane, effects=effects))

    def make_arguments(self) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = self.handler.arguments_form.read(self._spec.arguments)
        except msgspec.DecodeError as error:
            with contextlib.suppress(msgspec.DecodeError):
                if lacked := self.handler.lacked(self._spec.arguments):
                    raise LacksCode(lacked) from None
            raise InvalidValue(
                f"the stored arguments do not fit {self.handler.title}: {error}"
            ) from None
        self.group_values = self.cost_values = arguments
        return arguments

    def parked(self) -> None:
        if not (self.resumption or callable(self.policy.cost)):
            keys = _template_keys(self.policy.groups)
            self.core.note_parked[self.shard.number](self.lane, self._spec, keys, self.needs)

    def make_context(self) -> Context:
        return Context(
            self.core.runtime,
            self,
            kind="job",
            handler=self.handler.name,
            run_id=self.ref,
            queue=self._spec.queue,
            attempt=self.number,
            idempotency_key=self.ref,
            carrier=self._spec.carrier,
        )

    @property
    def enqueued_ms(self) -> int:
        assert self.stored_spec
        return int(jobs.read_spec(self.stored_spec)[0].partition("-")[0])

    async def record(self, kind: str, *parts: str) -> None:
        self._has_recorded = True
        field = "progress" if kind == "progress" else self.once_field(parts[1])
        self.check_written(await jobs.record(self.shard, self.token, self.ref, field, parts[0]))

    async def recall(self, key: str) -> str | None:
        return await runs.side_field(self.shard, self.ref, self.once_field(key))

    async def is_wanted(self) -> bool:
        return await jobs.is_live(self.shard, self.ref)

    def _ending(self, status: Any, detail: Detail, **more: Any) -> Ending:
        detail.report = (self.outputs.report or None) if self.outputs else None
        lane = lane_of(self._spec.priority, self._spec.queue)
        return Ending(status, codec.unlimited_text(detail), lane, self._spec.key, **more)

    async def _finish(self, ending: Ending) -> None:
        place = (self.lane, self.entry, self.ref)
        self.notice(await jobs.finish(self.shard, self.token, *place, ending))

    async def succeed(self, result: Any) -> None:
        encoded, outputs = self.handler.encode_result(result), self.outputs
        used_ctx = outputs and (outputs.effects or outputs.report or self._has_recorded)
        is_plain = not (used_ctx or self._spec.key or self.stored_detail or self.resumption)
        if not is_plain or len(encoded) > _LARGEST_SHARED_RESULT:
            detail = Detail(self.number, self.duration_us, msgspec.Raw(encoded), self.failures)
            return await self._finish(self._ending("completed", detail, effects=self.effects()))
        # With nothing to clean up, it shares one operation with the others that just ended.
        plain = f"[1,{self.duration_us},{encoded}]"
        return jobs.complete(self.shard, self.token, self.lane, self.entry, self.ref, plain)

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        detail = Detail(self.number, self.duration_us, failures=self.failures + 1, error=error)
        if error is None:
            detail = msgspec.structs.replace(self._earlier, attempts=self.number - 1)
        if delay_ms is not None:
            return await self._finish(self._ending("delayed", detail, delay_ms=delay_ms))
        effects = on_dead.effects(self.shard, self.ref, self.handler, self._spec, error)
        return await self._finish(self._ending("buried", detail, effects=effects))
