"""An attempt of a workflow's generated state: a step, a compensation, or a built-in action."""

from typing import Any

from queuety_async.kernel.handlers import failures
from queuety_async.kernel.runs.statuses import VisitOver
from queuety_async.kernel.runs.verdicts import LacksCode
from queuety_async.model import codec
from queuety_async.model.errors import RunNotFound, StoreError
from queuety_async.store.operations import workflows
from queuety_async.store.operations.actions import ActionResult
from queuety_async.store.operations.messages import Committed
from queuety_async.worker.tasks.action import ActionWork
from queuety_async.workflows.dispatching import prepare
from queuety_async.workflows.stage import Call, Stage


class StepWork(ActionWork):
    stage: Stage
    _plan: Call

    async def begin(self) -> None:
        stage = Stage(self.core.runtime, self.shard, self.run_id, self.definition, self.loaded)
        try:
            await stage.open()
        except RunNotFound:
            return await self.drop()
        self.stage = stage
        try:
            if crashed := self.condemnation():
                raise crashed
            plan = await prepare(stage)
            self.quiet = not stage.shows_start
            if isinstance(plan, ActionResult):
                plan.carrier = plan.carrier or self.loaded.carrier or None
                await self.leave_wait_queues()
                return await self.commit(plan)
        except (LacksCode, StoreError, VisitOver):
            raise  # Not the step's fault.
        except BaseException as error:
            if failures.is_from_outside(error):
                raise
            self.quiet = not stage.shows_start
            return await self.report_failure(error)
        handler = self.find_handler()
        own = stage.step.policy if stage.place.role == "start" else None
        self.handler, self.policy = handler, own.over(handler.policy) if own else handler.policy
        self._plan = plan
        return await self.attempt()

    async def commit(self, result: ActionResult) -> None:
        pages, assigned = self.stage.pages, result.changes.assign
        assigned[1::2] = map(pages.set_aside, assigned[1::2])
        unwritten = list(pages.unwritten())
        result.page = unwritten.pop() if unwritten else None
        for field, page in unwritten:
            reply = await workflows.write_page(self.shard, self.fence(), field, page)
            if type(reply) is not Committed:
                return self.notice(reply)
        return await super().commit(result)

    def offered(self) -> dict[str, Any]:
        payload = codec.decode(self.action.payload)
        return {"event": None, "event_payload": {}, "payload": payload, **self._plan.offered}

    def stored_state(self) -> str | None:
        return self.stage.whole_json

    def result_of(self, returned: Any) -> ActionResult:
        return self._plan.finish(returned, self.declared_cost())
