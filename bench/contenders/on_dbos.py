"""DBOS on Postgres. A workflow runs in the caller's process, which spares it a queue's polling."""

from dbos import DBOS

from bench.contenders.base import MESSAGE, Contender, plan_for

PATIENCE = 600


@DBOS.step()
async def plan(message):
    return plan_for(message)


@DBOS.workflow()
async def agent_session(thread_id):
    planned = await plan((await DBOS.recv_async("user_message", PATIENCE))["message"])
    await DBOS.set_event_async("plan", planned)
    return (await DBOS.recv_async("approve", PATIENCE))["approved"] is True, planned


class Side(Contender):
    async def connect(self):
        DBOS(
            config={
                "name": "bench",
                "system_database_url": self.url,
                "sys_db_pool_size": 50,
                "log_level": "WARNING",
                "enable_otlp": False,
            }
        )
        DBOS.launch()

    async def session(self, number):
        handle = await DBOS.start_workflow_async(agent_session, number)
        await DBOS.send_async(handle.workflow_id, {"message": MESSAGE}, "user_message")
        await DBOS.get_event_async(handle.workflow_id, "plan", PATIENCE)
        await DBOS.send_async(handle.workflow_id, {"approved": True}, "approve")
        await handle.get_result()
        return handle.workflow_id

    async def outcome(self, session_id):
        return tuple((await DBOS.get_workflow_status_async(session_id)).output)
