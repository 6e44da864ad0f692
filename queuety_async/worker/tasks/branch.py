"""An attempt of one branch of a workflow's fan-out.

Its ref is "run/w<fencing token>.<seat>.<failures>.<attempts>" (`fans.lua`).
"""

import asyncio
from functools import cached_property
from typing import Any

from queuety_async.jobs.batched import BatchedJob
from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.runs.verdicts import LacksCode
from queuety_async.model import codec, values
from queuety_async.model.errors import InvalidValue, Permanent, RunNotFound
from queuety_async.model.timeline import branch_id
from queuety_async.model.updates import checked_updates, to_changes
from queuety_async.store.operations import actions, workflows
from queuety_async.store.operations.actions import ActionInput, BranchEnding, BranchOutcome
from queuety_async.store.operations.messages import Effect, Listener
from queuety_async.worker.tasks.action import ActionWork
from queuety_async.workflows import children, fan_out
from queuety_async.workflows.read_only import read_only
from queuety_async.workflows.stage import STEP_KEYS, Stage, step_output

_SHARED_SECONDS = 5
_LARGEST_COPIED = 16_384


class _Shared:
    """The state of a fan-out, read once for all the branches that a process runs.

    Each branch gets its own copy of the small values. Copying a large one, such as the list of
    items, for each branch would make a fan-out quadratic.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.subjects = fan_out.subjects(stage.step, stage.data)
        encoded = {key: codec.unlimited_text(value) for key, value in stage.state.items()}
        small = {key: text for key, text in encoded.items() if len(text) <= _LARGEST_COPIED}
        self._small = codec.join_fields(p for k, v in small.items() for p in (codec.quoted(k), v))
        self._large_keys = [key for key in stage.state if key not in small]

    @cached_property
    def _large(self) -> dict[str, Any]:
        return {key: read_only(self.stage.state[key]) for key in self._large_keys}

    def state(self) -> dict[str, Any]:
        return self._large | dict(codec.decode(self._small))


class BranchWork(ActionWork):
    stage: Stage
    _shared: _Shared

    @property
    def revoked_as(self) -> str:
        return self.run_task.fan_ref

    async def perform(self) -> None:
        self.run_id, fencing_token, _, seat, self.failures, attempts = self.run_task
        self.fencing_token, self._seat = fencing_token or 0, seat or 0
        self.number, self._remembered = attempts + self.lost + 1, list[str]()
        loaded, shared = await asyncio.gather(
            actions.load(self.shard, self.run_id, self.fencing_token, False, self.may_have_begun),
            self._share(),
        )
        if type(loaded) is not ActionInput or shared is None:
            # The fan-out is over, or is draining and waits to hear of this branch.
            await self.leave_wait_queues()
            return await self._end(BranchEnding())
        self.loaded, self._shared, self.stage = loaded, shared, shared.stage
        self.definition, todo = shared.stage.definition, shared.stage.data["_fan"].get("todo")
        position = self._seat // fan_out.window(self.stage.step)
        self.branch = self._index = position if todo is None else todo[position]
        action = self.definition.by_name[loaded.state_name].action
        assert action
        self.action, self.default_attempts = action, action.max_attempts
        try:
            code = fan_out.branch_handler(self.stage, self._index)
        except LacksCode as lacking:
            return await self.leave_for_another_worker(lacking.labels)
        if code is None:
            return await self._run_built_in()
        self.handler, self.policy = code
        return await self.attempt()

    def _share(self) -> asyncio.Future[_Shared | None]:
        open_fans, name = self.core.runtime.fan_outs, self.revoked_as
        if name not in open_fans:
            open_fans[name] = self.core.loop.create_task(self._read_shared())
            self.core.loop.call_later(_SHARED_SECONDS, open_fans.pop, name, None)
        return asyncio.shield(open_fans[name])

    async def _read_shared(self) -> _Shared | None:
        runtime = self.core.runtime
        loaded = await actions.load(self.shard, self.run_id, self.fencing_token, True, begun=True)
        if type(loaded) is not ActionInput:
            return None
        definition = await runtime.definition(self.shard, loaded.definition)
        try:
            return _Shared(await Stage(runtime, self.shard, self.run_id, definition, loaded).open())
        except RunNotFound:
            return None

    async def _run_built_in(self) -> None:
        subject = self._shared.subjects[self._index]
        if self.stage.step.type != "start_workflows":
            listener = Listener(self.run_id, fencing_token=self.fencing_token, index=self._index)
            return await self._end(BranchEnding(effects=[Effect("listen", subject, listener)]))
        try:
            start = await children.start_for_item(self.stage, self._index, subject)
        except (InvalidValue, Permanent) as error:
            return await self.report_failure(error)
        outcome = self._outcome("succeeded", codec.text(start.target))
        return await self._end(BranchEnding(outcome, effects=[start]))

    def offered(self) -> dict[str, Any]:
        return {
            "state": self._shared.state() if self.handler.reads_state or self.policy.groups else {},
            "event": None,
            "event_payload": {},
            "payload": codec.decode(self.stage.step.payload),
            "item": codec.decode(codec.unlimited_text(self._shared.subjects[self._index])),
            "index": self._index,
        }

    def make_arguments(self) -> dict[str, Any]:
        arguments = super().make_arguments()
        if isinstance(self.handler, BatchedJob):
            self.group_values = self.cost_values = arguments
        return arguments

    def make_context(self) -> Context:
        ctx = super().make_context()
        ctx.idempotency_key = self._identity()
        ctx.queue = self.lane.queue
        ctx._is_batched = isinstance(self.handler, BatchedJob)
        return ctx

    def _identity(self) -> str:
        """It has the visit in which the fan-out first opened, so it outlasts `retry_workflow`."""
        return branch_id(self.run_id, self.stage.data["_fan"]["visit"], self._index)

    def once_field(self, key: str) -> str:
        self._remembered.append(f"once:{self._identity()}:{key}")
        return self._remembered[-1]

    def _outcome(self, status: str, json: str, cost: int = 0) -> BranchOutcome:
        timing = (self.number, self.elapsed_us())
        return BranchOutcome(self._index, status, json, *timing, cost, self.report())

    async def _end(self, ending: BranchEnding) -> None:
        self.notice(await workflows.finish_branch(self.shard, self.fence(), self._seat, ending))

    async def succeed(self, returned: Any) -> None:
        what = "the branch's result"
        if self.stage.step.type == "parallel":
            updates = checked_updates(step_output(returned), what, STEP_KEYS)
            output = to_changes(updates, what).as_output()
        elif isinstance(self.handler, BatchedJob):
            output = codec.decode(self.handler.job.encode_result(returned))
        else:
            output = returned
            if type(returned) is dict and "_queuety_trace" in returned:
                output = {k: v for k, v in returned.items() if k != "_queuety_trace"}
        self.take_trace(returned)
        outcome = self._outcome("succeeded", values.encode(output, what), self.declared_cost())
        await self._end(BranchEnding(outcome, None, self._remembered or None, self.effects()))

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        ending = BranchEnding()
        if error is not None:
            status = "failed" if delay_ms is None else "retrying"
            ending.outcome = self._outcome(status, codec.text(error))
        if delay_ms is not None:
            counts = (self.failures + 1, self.number) if error else (self.failures, self.number - 1)
            ref = self.run_task.retried(*counts)
            ending.retry = (fan_out.branch_lane(self.stage, self._index), ref, delay_ms)
        await self._end(ending)
