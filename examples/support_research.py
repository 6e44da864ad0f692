"""A support session whose planning action starts a research workflow, which reports back.

The machine governs the conversation. The workflow starts an agent for each topic; the agents share
one budget with all other sessions. No model is called: `stand_in_model` returns canned text.
"""

import asyncio

from queuety_async import Queuety, StateMachineStatus

app = Queuety()
MODEL_CALL = {"concurrency_group": "llm", "cost_units": 5}


async def stand_in_model(prompt: str) -> str:
    """Put a real model's client here."""
    await asyncio.sleep(0.05)
    return f"[stand-in answer to: {prompt}]"


@app.action(**MODEL_CALL)
async def investigate(ctx, state):
    # If a later line fails, the retry does not pay for this call again.
    finding = await ctx.once("ask", stand_in_model, f"look up {state['agent_task']}")
    ctx.send(state["session_id"], "progress", {"topic": state["agent_task"]})
    return {"finding": finding}


@app.action(**MODEL_CALL)
async def summarise(ctx, state):
    findings = [agent["finding"] for agent in state["agent_results"].values()]
    await ctx.put_artifact("findings", findings)
    return {"summary": await stand_in_model(f"summarise {len(findings)} findings")}


agent = app.workflow("research_agent").then(investigate, "investigate")
research = (
    app.workflow("research")
    .max_started_workflows(5)
    .must_complete_within(minutes=10)
    .start_agents("topics", agent, name="delegate")
    .wait_for_agents(name="gather")
    .then(summarise, "summarise")
)


async def plan(ctx, event_payload):
    topics = [topic.strip() for topic in event_payload["message"].split(",")]
    brief = {"topics": topics, "session_id": ctx.run_id}
    research_id = ctx.start(research, brief, on_done="researched", on_failed="research_failed")
    return {"research_id": research_id, "_event": "planned"}


async def reply(event_payload):
    return {"reply": event_payload["child_state"]["summary"], "_event": "replied"}


# fmt: off
session = (
    app.machine("support_session")
    .state("awaiting_user").on("user_message", "planning")
    .state("planning").action(plan).on("planned", "researching")
    .state("researching")
        .on("progress", None, append_to="progress")
        .on("researched", "replying")
        .on("research_failed", "handed_over")
    .state("replying").action(reply).on("replied", "answered")
    .state("answered", StateMachineStatus.COMPLETED)
    .state("handed_over", StateMachineStatus.COMPLETED)
)
# fmt: on


async def ask(message):
    session_id = await session.dispatch()
    await app.machine_event(session_id, "user_message", {"message": message})
    done = await app.machine_wait(session_id, timeout=30)
    print(f"user: {message}")
    for each in done.state.get("progress", []):
        print(f"  researched: {each['topic']}")
    print(
        f"{done.current_state}: {done.state.get('reply') or done.state['child_error']['message']}"
    )


async def main():
    async with app, app.worker():
        await app.set_budget(group="llm", max_cost_units=10)  # Two model calls at a time.
        await ask("invoices, refunds, delivery times, warranty")
        await ask("a, b, c, d, e, f")  # More agents than one request may start.


if __name__ == "__main__":
    asyncio.run(main())
