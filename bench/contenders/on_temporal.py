"""Temporal, the quick way: an update sends the message and awaits a local activity's plan."""

import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.contenders.base import MESSAGE, Contender, plan_for


@activity.defn
async def plan(message: str) -> str:
    return plan_for(message)


@workflow.defn
class AgentSession:
    planned = None
    approved = False

    @workflow.run
    async def run(self, thread_id: int) -> list:
        await workflow.wait_condition(lambda: self.approved)
        return [self.approved, self.planned]

    @workflow.update
    async def user_message(self, message: str) -> None:
        self.planned = await workflow.execute_local_activity(
            plan, message, start_to_close_timeout=timedelta(minutes=1)
        )

    @workflow.signal
    def approve(self, approved: bool) -> None:
        self.approved = approved


class Side(Contender):
    async def connect(self):
        self.client = await Client.connect(self.url)

    async def work(self):
        await Worker(
            self.client,
            task_queue="bench",
            workflows=[AgentSession],
            activities=[plan],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=100,
            max_concurrent_workflow_task_polls=20,
        ).run()

    async def session(self, number):
        handle = await self.client.start_workflow(
            AgentSession.run, number, id=uuid.uuid4().hex, task_queue="bench"
        )
        await handle.execute_update(AgentSession.user_message, MESSAGE)
        await handle.signal(AgentSession.approve, True)
        await handle.result()
        return handle.id

    async def outcome(self, session_id):
        return tuple(await self.client.get_workflow_handle(session_id).result())
