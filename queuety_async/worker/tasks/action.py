"""An attempt of a state's action."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec.structs import astuple, replace

from queuety_async.kernel.handlers.context import Context
from queuety_async.kernel.handlers.handler import Handler, label
from queuety_async.kernel.handlers.outputs import Outputs
from queuety_async.kernel.runs import history, statuses, verdicts
from queuety_async.model import codec, limits, policy, rejections
from queuety_async.model.enums import RejectReason
from queuety_async.model.errors import LimitExceeded, Permanent
from queuety_async.model.records import Interrupted
from queuety_async.model.special_keys import check_keys
from queuety_async.model.table import Action, Definition, targets_of
from queuety_async.model.updates import Changes
from queuety_async.store.operations import actions, runs
from queuety_async.store.operations.actions import (
    ActionInput,
    ActionResult,
    Attempt,
    Failure,
    Held,
    Moved,
    NotAList,
    TooLarge,
)
from queuety_async.store.operations.messages import Asked, Committed, Rejection, TaggedReply
from queuety_async.store.task_names import RunTask
from queuety_async.worker.tasks.attempt import Work
from queuety_async.worker.tasks.results import to_result

_HELD_SECONDS = 0.02


class ActionWork(Work):
    handler: Handler
    run_task: RunTask
    run_id: str
    fencing_token: int
    loaded: ActionInput
    definition: Definition
    action: Action
    quiet = False
    branch: int | None = None
    interrupted: Interrupted | None = None
    changes_as_returned: Changes

    async def perform(self) -> None:
        self.run_id, self.fencing_token = self.run_task.run_id, self.run_task.fencing_token or 0
        loaded = actions.read_action_input(self.action_input) or await actions.load(
            self.shard, self.run_id, self.fencing_token, None, self.may_have_begun
        )
        if type(loaded) is Held:
            await self.leave_wait_queues()
            return self.notice(await actions.hold(self.shard, self.fence()))
        if type(loaded) is not ActionInput:
            return await self.drop()
        self.loaded = loaded
        self.definition = await self.core.runtime.definition(self.shard, loaded.definition)
        action = self.definition.by_name[loaded.state_name].action
        assert action
        self.action = action
        self.default_attempts, self.failures = action.max_attempts, loaded.failures
        # An attempt that streamed uses up its number, so that readers can tell its chunks apart.
        self.number = max(loaded.attempts + self.lost, loaded.streamed) + 1
        try:
            return await self.begin()
        except statuses.VisitOver:
            return await self.drop()
        except verdicts.LacksCode as lacking:
            return await self.leave_for_another_worker(lacking.labels)

    def find_handler(self) -> Handler:
        return verdicts.find_handler(
            self.core.runtime, "action", self.action.handler, self.definition
        )

    async def begin(self) -> None:
        handler = self.find_handler()
        if handler.reads_state and not self.loaded.parts:
            state = await statuses.read_state(self.shard, self.run_id, self.loaded.visit, None)
            self.loaded.parts = [state]
        if self.loaded.remains and handler.takes_ctx:
            self.interrupted = await history.interrupted(
                self.shard, self.run_id, self.loaded.remains
            )
        self.handler, self.policy = handler, handler.policy
        return await self.attempt()

    def fence(self) -> Attempt:
        place = (self.token, self.lane, self.entry, self.run_id, self.fencing_token)
        return Attempt(*place, self.number, self.elapsed_us(), self.quiet, self.branch)

    def offered(self) -> dict[str, Any]:
        loaded = self.loaded
        return {
            "state": codec.public_state(loaded.data) if loaded.parts else {},
            "event": loaded.event or None,
            "event_payload": codec.from_fields(loaded.payload),
            "payload": codec.decode(self.action.payload),
        }

    def make_arguments(self) -> dict[str, Any]:
        self.cost_values = offered = self.offered()
        self.group_values = offered["state"]
        if self.branch is not None and self.policy.groups:
            self.group_values = {**offered["state"], "item": offered["item"], "index": self.branch}
        return self.handler.arguments(offered)

    def make_context(self) -> Context:
        return Context(
            self.core.runtime,
            self,
            kind="action",
            handler=self.handler.name,
            run_id=self.run_id,
            queue=self.action.queue,
            visit=self.loaded.visit,
            attempt=self.number,
            idempotency_key=f"{self.run_id}.v{self.loaded.visit}",
            carrier=self.loaded.carrier or None,
            definition=self.definition,
            interrupted=self.interrupted,
        )

    @property
    def enqueued_ms(self) -> int:
        return self.loaded.entered_ms

    def linger(self) -> None:
        super().linger()
        actions.record(self.shard, self.fence(), "start").add_done_callback(self._started)

    def _started(self, reply: Any) -> None:
        # The hint of an interrupt may have come before the handler began.
        if not reply.exception() and type(reply.result()) is not Committed:
            self.stop("revoked")

    async def record(self, kind: str, *parts: str) -> None:
        if kind == "once":
            parts = (parts[0], self.once_field(parts[1]))
        while type(reply := await actions.record(self.shard, self.fence(), kind, *parts)) is Held:
            await asyncio.sleep(_HELD_SECONDS)
        self.check_written(reply)

    def once_field(self, key: str) -> str:
        return f"once{self.loaded.scope or ''}:{key}"

    async def recall(self, key: str) -> str | None:
        return await runs.side_field(self.shard, self.run_id, self.once_field(key))

    async def is_wanted(self) -> bool:
        loaded = await actions.load(self.shard, self.run_id, self.fencing_token, False)
        return isinstance(loaded, ActionInput | Held)

    def report(self) -> str | None:
        return (
            codec.unlimited_text(self.outputs.report)
            if self.outputs and self.outputs.report
            else None
        )

    def declared_cost(self) -> int:
        """What a workflow's guardrail counts for this attempt."""
        if not self.definition.guardrails:
            return 0
        cost = self.cost()
        amounts = cost.values() if isinstance(cost, Mapping) else [1 if cost is None else cost]
        return sum(policy.cost_units(amount, "the cost") for amount in amounts)

    def stored_state(self) -> str | None:
        """Its JSON, if it was read. Only a chart's changes while this attempt may commit."""
        return self.loaded.data

    def result_of(self, returned: Any) -> ActionResult:
        return to_result(returned)

    def take_trace(self, returned: Any) -> None:
        trace = returned.get("_queuety_trace") if type(returned) is dict else None
        if trace is not None and isinstance(trace, Mapping):
            self.outputs = self.outputs or Outputs()
            self.outputs.trace(trace)

    async def succeed(self, returned: Any) -> None:
        result = self.result_of(returned)
        if self.definition.is_chart:
            self.changes_as_returned = Changes(*map(list, astuple(result.changes)))
        result.changes.append_what_only_grew(self.stored_state)
        if self.definition.is_chart and result.changes.returned_whole:
            result.rev = self.loaded.rev
        self.take_trace(returned)
        if self.outputs:
            result.report, result.effects = self.report(), self.effects()
            result.carrier = self.outputs.next_carrier
        if self.loaded.visit > len(self.definition.states) and self._goes_on(result):
            self.core.full_server.made_work(self.handler)
        await self.commit(result)

    def _goes_on(self, result: ActionResult) -> bool:
        """Whether another action may follow at once. In a run that has looped, that has no end."""
        if self.definition.is_chart:
            return bool(result.event)
        states = self.definition.by_name
        targets = [
            t.target for t in states[self.loaded.state_name].transitions if t.event == result.event
        ]
        return any(states[n].action for each in (*targets, result.target) for n in targets_of(each))

    async def commit(self, result: ActionResult) -> None:
        if self.definition.index_by or self.definition.is_chart:
            changes = result.changes
            check_keys(self.definition, changes.assign + changes.extend, "the result")
        reply = await self._submit(actions.complete, result)
        if type(reply) is Moved:
            # The lists that it only added to may no longer be the stored ones.
            return await self.commit(replace(result, changes=self.changes_as_returned, rev=None))
        if type(reply) is NotAList:
            raise Permanent(f"append() was given for {reply.key}, which is not a list.")
        if type(reply) is TooLarge:
            raise LimitExceeded(
                f"the state would pass its limit of {limits.STATE_BYTES >> 20} MiB."
            )
        if type(reply) is Rejection:
            raise Permanent(self._explain(result, reply))
        return None

    async def _submit(
        self, end: Callable[..., Awaitable[TaggedReply]], outcome: ActionResult | Failure
    ) -> TaggedReply:
        """Give the verdicts that it takes, or leave the task for a worker that has their code."""
        reply = await end(self.shard, self.fence(), outcome, None)
        try:
            while type(reply) is Asked:
                verdict = await verdicts.judge_within(
                    self.timeout, self.core.runtime, self.shard, reply.question
                )
                reply = await end(self.shard, self.fence(), outcome, verdict)
        except verdicts.LacksCode as lacking:
            own = label("action", self.handler.name, self.definition.name)
            await self.leave_for_another_worker([own, *lacking.labels])
        self.notice(reply)
        return reply

    def _explain(self, result: ActionResult, rejection: Rejection) -> str:
        state = self.loaded.state_name
        assert result.event
        available = statuses.available_events(rejection.view, self.definition)
        why = rejections.explain(rejection.reason, rejection.detail, result.event, available)
        if rejection.reason is RejectReason.NO_TRANSITION:
            why = why.replace("Send one of", "Return one of")
        return f"the action returned the event {result.event!r}, which {state!r} cannot take. {why}"

    async def fail(self, error: dict[str, str] | None, delay_ms: int | None) -> None:
        failure = Failure(report=self.report(), delay_ms=delay_ms)
        if error is not None:
            failure.error = codec.text(error)
            failure.error_fields = None if delay_ms else codec.to_fields(error, "the error")
        await self._submit(actions.fail, failure)
