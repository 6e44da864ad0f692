"""Our side, through the public API and with default guarantees. The options make the variants."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

import structlog

from bench.contenders.base import MESSAGE, Contender, plan_for
from queuety_async import Queuety, when

AMPLE = 10**9
# Each waits among the timers, and is due by the time that a worker has started.
SOON = {"delay": 0.001, "at": datetime.now(UTC) + timedelta(seconds=1)}


def plan_in_thread(state, event_payload):
    return {"plan": plan_for(event_payload["message"]), "_event": "planned"}


async def plan(state, event_payload):
    return plan_in_thread(state, event_payload)


def is_approved(event_payload):
    return event_payload.get("approved") is True


class Side(Contender):
    def __init__(
        self,
        url,
        *,
        call=False,
        timing=None,
        python_guard=False,
        sync=False,
        budgeted=False,
        shards=None,
        queues=1,
        padding=0,
        states=4,
        inline=False,
        keys=None,
        ordered=False,
    ):
        super().__init__(url)
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
        self.app = Queuety(url, shards=shards)
        self.guard = is_approved if python_guard else when.payload("approved") == True  # noqa: E712
        self.action = plan_in_thread if sync else plan
        self.call, self.budgeted, self.states, self.inline = call, budgeted, states, inline
        self.padding = {"notes": "x" * padding} if padding else {}
        self.machine = self.define()

        async def noop(number: int) -> int:
            return self.ran(number)

        def noop_in_thread(number: int) -> int:
            return self.ran(number)

        async def keyed(number: int, key: int) -> int:
            return self.ran(number)

        self.keys, self.keyed = keys, self.app.job(ordered_by="{key}" if ordered else None)(keyed)
        policy = {"concurrency_group": "provider", "concurrency_limit": 1000} if budgeted else {}
        job = self.app.job(**policy)(noop_in_thread if sync else noop)
        if timing:
            job = job.with_options(**{timing: SOON[timing]})
        self.jobs = [job, *(job.with_options(queue=f"queue-{n}") for n in range(1, queues))]

    def define(self):
        # fmt: off
        machine = (
            self.app.machine("agent_session")
            .state("awaiting_user").on("user_message", "planning", merge=True)
            .state("planning").action(self.action).on("planned", "awaiting_review")
            .state("awaiting_review").on("approve", "completed", self.guard, merge=True)
        )
        # fmt: on
        for number in range(self.states - 4):
            detour = f"detour_{number}"
            machine = machine.on("detour", detour).state(detour).on("back", "awaiting_user")
        return machine.state("completed", "completed")

    async def connect(self):
        await self.app.__aenter__()
        if self.budgeted:
            await self.app.set_budget(group="provider", rate=AMPLE)

    async def work(self):
        async with self.app.worker():
            await asyncio.Future()

    async def enqueue(self, number):
        await self.jobs[number % len(self.jobs)].enqueue(number=number)

    def enqueue_blocking(self, number):
        self.jobs[0].sync.enqueue(number=number)

    async def enqueue_many(self, numbers):
        if self.keys:
            await self.keyed.enqueue_many({"number": n, "key": n % self.keys} for n in numbers)
        else:
            await self.jobs[0].enqueue_many([{"number": number} for number in numbers])

    async def unfinished(self):
        queues = await self.app.list_queues()
        return sum(q.pending + q.running + q.delayed + q.parked + q.behind + q.dead for q in queues)

    async def session(self, number):
        machine = self.define() if self.inline else self.machine
        machine_id = await machine.dispatch({"thread_id": number, **self.padding})
        if self.call:
            await self.app.machine_call(machine_id, "user_message", {"message": MESSAGE})
        else:
            await self.app.machine_event(machine_id, "user_message", {"message": MESSAGE})
            await self.app.machine_wait(machine_id, "awaiting_review")
        await self.app.machine_event(machine_id, "approve", {"approved": True})
        return machine_id

    async def outcome(self, session_id):
        status = await self.app.machine_status(session_id)
        return status.status == "completed", status.state.get("plan")
