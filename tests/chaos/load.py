"""The app under load, and one client session on it.

A session drives a pump through rounds of actions, a budgeted action and a timer. The pump, its
jobs and a workflow all report to a ledger through effects, so each commit leaves a second trace.
"""

import asyncio
import os
import time
from dataclasses import dataclass, field

from queuety_async import Durability, Queuety

ROUNDS, STEPS, NOTE_EVERY = 5, 20, 5
TENANTS, TENANT_LIMIT = 8, 2
# The workflow's first step, its three branches, and the step of its child.
STAGES = [0, 1, 2, 3, 4]


@dataclass
class Session:
    """What a client was told, and then what it read back."""

    ledger: str
    pump: str
    workflow: str
    tenant: int
    rounds: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    pump_events: list = field(default_factory=list)
    ledger_events: list = field(default_factory=list)
    ledger_state: dict = field(default_factory=dict)
    workflow_state: dict = field(default_factory=dict)
    statuses: list[str] = field(default_factory=list)


class Load:
    def __init__(self, url, shards, replicas):
        durability = Durability(replicas=replicas) if replicas else None
        self.app = Queuety(url, shards=shards, durability=durability, call_timeout=120)
        self.pump = self._pump()
        self.workflow = self._workflow()
        self.ledger = (
            self.app.machine("ledger")
            .state("open")
            .on("mark", None, append_to="marks")
            .on("step", None, append_to="steps")
            .on("job", None, append_to="jobs")
            .on("stage", None, append_to="stages")
            .on("close", "closed")
            .state("closed", "completed")
        )

    def _pump(self):
        app = self.app

        @app.job
        async def report(ctx, ledger: str, count: int) -> None:
            ctx.send(ledger, "job", {"n": count})

        async def step(ctx, state):
            count = state["count"] + 1
            if count % NOTE_EVERY == 0:
                ctx.send(state["ledger"], "step", {"n": count})
            return {"count": count, "_event": "again" if count % STEPS else "pay"}

        @app.action(concurrency_group="tenant:{tenant}", concurrency_limit=TENANT_LIMIT)
        async def pay(ctx, state):
            began = time.monotonic()
            await asyncio.sleep(0.005)
            ended = time.monotonic()
            # The limit binds only while the lease on the budgets' shard lives.
            leased = any(worker.pid == os.getpid() for worker in await app.list_workers())
            ctx.enqueue(report, ledger=state["ledger"], count=state["count"])
            return {"held": [began, ended] if leased else None, "_event": "paid"}

        return (
            app.machine("pump")
            .defer("round", "finish")
            .state("idle")
            .on("round", "stepping")
            .on("finish", "finished")
            .state("stepping")
            .action(step)
            .on("again", "stepping")
            .on("pay", "paying")
            .state("paying")
            .action(pay)
            .on("paid", "resting")
            .state("resting")
            .after(0.005, "idle")
            .state("finished", "completed")
        )

    def _workflow(self):
        async def plan(ctx, state):
            ctx.send(state["ledger"], "stage", {"n": STAGES[0]})
            return {"items": STAGES[1:-1]}

        async def branch(ctx, state, item):
            ctx.send(state["ledger"], "stage", {"n": item})
            return {"n": item}

        async def conclude(ctx, state):
            ctx.send(state["ledger"], "stage", {"n": STAGES[-1]})
            return {"concluded": True}

        return (
            self.app.workflow("survey")
            .then(plan)
            .for_each("items", branch, "branches")
            .wait_for_approval()
            .run_workflow("child", self.app.workflow("child").keep_for(3600).then(conclude))
        )

    async def begin(self, number):
        ledger, tenant = await self.ledger.dispatch(), number % TENANTS
        pump = await self.pump.dispatch({"ledger": ledger, "tenant": tenant, "count": 0})
        return Session(ledger, pump, await self.workflow.dispatch({"ledger": ledger}), tenant)

    async def drive(self, session):
        """Events carry no `event_id`, so only the transport keeps a resend from counting twice."""
        app = self.app
        for number in range(ROUNDS):
            await app.machine_event(session.pump, "round", {"round": number})
            session.rounds.append(number)
            await app.machine_event(session.ledger, "mark", {"n": number})
            session.marks.append(number)
        await app.machine_event(session.pump, "finish")
        await app.approve_workflow(session.workflow, {"by": session.pump})
        ends = [await app.machine_wait(session.pump), await app.workflow_wait(session.workflow)]
        if all(end.status == "completed" for end in ends):
            await self._until_reported(session)
        # Once this is acknowledged, no failover can take back what was waited for.
        await app.machine_event(session.ledger, "close")

    async def _until_reported(self, session):
        expected = {"steps": ROUNDS * STEPS // NOTE_EVERY, "jobs": ROUNDS, "stages": len(STAGES)}
        while True:
            state = (await self.app.machine_status(session.ledger)).state
            if all(len(state.get(key, ())) >= count for key, count in expected.items()):
                return
            await asyncio.sleep(0.05)

    async def read_back(self, session):
        app, runs = self.app, (session.pump, session.ledger)
        session.pump_events, session.ledger_events = await asyncio.gather(
            *(app.machine_timeline(run, 10_000, with_state=False) for run in runs)
        )
        pump, ledger = await asyncio.gather(*map(app.machine_status, runs))
        workflow = await app.workflow_status(session.workflow)
        session.statuses = [str(run.status) for run in (pump, ledger, workflow)]
        session.ledger_state, session.workflow_state = ledger.state, workflow.state

    async def delete(self, session):
        machines = map(self.app.delete_machine, (session.pump, session.ledger))
        await asyncio.gather(*machines, self.app.delete_workflow(session.workflow))
