"""An agent session: a message, a planning action, and an approval. Prints its timeline."""

import asyncio

from queuety_async import Queuety, StateMachineStatus

app = Queuety()


class PlanSessionAction:
    async def handle(self, state, event, event_payload, payload):
        return {"plan": f"Research: {event_payload['message']}", "_event": "planned"}

    def config(self):
        return {"concurrency_group": "llm", "concurrency_limit": 3, "cost_units": 5}


class ReviewApprovedGuard:
    def allows(self, state, event_payload, event, payload):
        return event_payload.get("approved") is True


# fmt: off
session = (
    app.machine("agent_session").version("agent-session.v1")
    .state("awaiting_user").on("user_message", "planning")
    .state("planning").action(PlanSessionAction).on("planned", "awaiting_review")
    .state("awaiting_review")
        .on("approve", "completed", ReviewApprovedGuard)
        .on("reject", "awaiting_user")
    .state("completed", StateMachineStatus.COMPLETED)
)
# fmt: on


async def converse():
    machine_id = await session.dispatch({"thread_id": 42})
    await app.machine_event(machine_id, "user_message", {"message": "Find competitors"})
    await app.machine_event(machine_id, "approve", {"approved": True})
    done = await app.machine_wait(machine_id, timeout=10)
    for event in await app.machine_timeline(machine_id):
        detail = event.handler or event.event_name or ""
        print(f"{event.id:>3}  {event.state_name:<16} {event.event:<18} {detail}")
    print(f"{done.status}: {done.state}")


async def main():
    async with app, app.worker():
        await converse()


if __name__ == "__main__":
    asyncio.run(main())
