"""An attempt of a job."""

import contextlib
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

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
from queuety_async.store.operations.jobs import Detail, Ending, Spec, Terms
from queuety_async.store.operations.messages import Committed, Stale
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
        is_stale = self.stored_detail == "stale"
        if self.stored_spec is None:
            self.stored_spec = await jobs.spec_of(self.shard, self.ref)
        try:
            self._spec = spec = jobs.read_spec(self.stored_spec)[1]
            if self.stored_detail and not is_stale:
                self._earlier = jobs.read_detail(self.stored_detail)
        except ValueError as error:
            return await (super().drop() if is_stale else self._bury_damaged(error))
        if is_stale:
            return await self.drop()
        if spec.order or spec.expires:
            self.is_exclusive = bool(spec.order)
            self.asks_to_start = spec.expires and not self.stored_detail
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
            return await super().drop()
        damage = failures.describe(InvalidValue(f"the stored job cannot be decoded: {error}"))
        log.error("job_undecodable", id=self.ref, error=str(error))
        detail, spec = codec.text(Detail(error=damage)), getattr(self, "_spec", None)
        name = spec.handler if spec else jobs.handler_of_damaged(self.stored_spec or _NO_SPEC)
        handler = self.core.runtime.registry.find("job", name, JobHandler)
        effects = on_dead.effects(self.shard, self.ref, handler, spec, damage)
        await self.leave_wait_queues()
        buried: dict[str, Any] = {"status": "buried", "detail": detail, "effects": effects}
        lane = self.own_lane.needing(())
        return await self._finish(
            Ending.of(spec, **buried) if spec else Ending(lane=lane, **buried)
        )

    async def may_start(self) -> bool:
        reply = await jobs.start(self.shard, self.token, self.ref, Terms.of(self._spec))
        self.notice(reply)
        if type(reply) is Stale:
            await self.drop()
        return type(reply) is Committed

    async def drop(self) -> None:
        await self._leave_cancelled()
        await super().drop()

    async def _leave_cancelled(self) -> None:
        """A job that was cancelled keeps what its attempts left behind."""
        detail = self._earlier
        if self._began_ns:
            report = (self.outputs and self.outputs.report) or detail.report
            detail = replace(
                detail, attempts=self.number, duration_us=self.duration_us, report=report
            )
        stored = None if self.stored_detail == "stale" else codec.unlimited_text(detail)
        await jobs.leave_cancelled(self.shard, self.ref, Terms.of(self._spec), stored)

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
        return Ending.of(self._spec, status=status, detail=codec.unlimited_text(detail), **more)

    async def _finish(self, ending: Ending) -> None:
        place = (self.lane, self.entry, self.ref)
        self.notice(reply := await jobs.finish(self.shard, self.token, *place, ending))
        if type(reply) is Stale and self._began_ns:
            await self._leave_cancelled()

    async def succeed(self, result: Any) -> None:
        encoded, outputs = self.handler.encode_result(result), self.outputs
        used_ctx = outputs and (outputs.effects or outputs.report or self._has_recorded)
        is_plain = not (used_ctx or self._spec.key or self.stored_detail or self.resumption)
        if not is_plain or len(encoded) > _LARGEST_SHARED_RESULT:
            detail = Detail(self.number, self.duration_us, msgspec.Raw(encoded), self.failures)
            return await self._finish(self._ending("completed", detail, effects=self.effects()))
        # With nothing to clean up, it shares one operation with the others that just ended.
        plain = f"[1,{self.duration_us},{encoded}]"
        if order := self._spec.order:
            item = (self.entry, self.ref, plain, order)
            return jobs.complete_ordered(self.shard, self.token, self.lane, *item)
        return jobs.complete(self.shard, self.token, self.lane, self.entry, self.ref, plain)

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        detail = Detail(self.number, self.duration_us, failures=self.failures + 1, error=error)
        if error is None:
            detail = replace(self._earlier, attempts=self.number - 1)
        if delay_ms is not None:
            return await self._finish(self._ending("delayed", detail, delay_ms=delay_ms))
        effects = on_dead.effects(self.shard, self.ref, self.handler, self._spec, error)
        return await self._finish(self._ending("buried", detail, effects=effects))
