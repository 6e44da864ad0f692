"""The app under load, and one client session on it.

A session drives a pump through rounds of actions, a budgeted action and a timer. The pump, its
jobs and a workflow all report to a ledger through effects, so each commit leaves a second trace.
So do the endings of the pump and the workflow, through `on_end`.
Every run is archived as soon as it rests.
A session also has ordered jobs, some of which fail once, and may send a parcel of a megabyte. No
handler has an attempt to spare, so one that is charged for another's fault fails its run.
"""

import asyncio
import os
import random
import time
from dataclasses import dataclass, field

from queuety_async import Durability, MachineNotFound, Queuety, StoreUnavailable
from tests.chaos import relay
from tests.chaos.errands import Errands, Notes
from tests.support.s3 import s3_store

ROUNDS, STEPS, NOTE_EVERY = 5, 20, 5
TENANTS, TENANT_LIMIT = 8, 2
# The workflow's first step, its three branches, and the step of its child.
STAGES = [0, 1, 2, 3, 4]
PAUSE, BALLAST = 0.5, "x" * 5000
PARCEL_BYTES, PARCEL_EVERY = 2**20, 50


@dataclass
class Parcel:
    """`arrived` has the text as it came back by each way."""

    text: str
    machine: str = ""
    arrived: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, seed):
        return cls(random.Random(seed).randbytes(PARCEL_BYTES // 2).hex())


@dataclass
class Session:
    """What a client was told, and then what it read back."""

    ledger: str
    pump: str
    workflow: str
    relay: str
    tenant: int
    parcel: Parcel | None
    rounds: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    # For each ordered job, as enqueued: when its last attempt began and ended, and those lost.
    turns: list[list[float]] = field(default_factory=list)
    pump_events: list = field(default_factory=list)
    ledger_events: list = field(default_factory=list)
    ledger_state: dict = field(default_factory=dict)
    workflow_state: dict = field(default_factory=dict)
    relay_state: dict = field(default_factory=dict)
    statuses: list[str] = field(default_factory=list)


class Patient:
    """The app's calls, made again while the archive is away. That must double nothing."""

    def __init__(self, app):
        self._app = app

    def __getattr__(self, name):
        async def call(*arguments, **options):
            while True:
                try:
                    return await getattr(self._app, name)(*arguments, **options)
                except StoreUnavailable as error:
                    if "the archive" not in str(error):
                        raise
                await asyncio.sleep(0.05)

        return call


class Load:
    def __init__(self, url, shards, replicas, folder, s3_port, version=1):
        durability = Durability(replicas=replicas) if replicas else None
        archive = {"archive": s3_store(s3_port), "archive_after": 0}
        self.app = Queuety(url, shards=shards, durability=durability, call_timeout=120, **archive)
        self.patient, self.notes = Patient(self.app), Notes(folder)
        self.errands = Errands(self.app, self.notes, version)
        self.diary, self.write_down = self._diary()
        self.post, self.echo = self._post()
        self.take_turn = self._take_turn()
        self.tell_end = self._tell_end()
        self.pump, self.relay = self._pump(), relay.relay(self.app)
        self.workflow = self._workflow()
        self.ledger = (
            self.app.machine("ledger")
            .state("open")
            .on("mark", None, append_to="marks")
            .on("step", None, append_to="steps")
            .on("job", None, append_to="jobs")
            .on("stage", None, append_to="stages")
            .on("ending", None, append_to="endings")
            .on("close", "closed")
            .state("closed", "completed")
        )

    def _diary(self):
        """It is large enough to come back from the archive in several steps."""

        @self.app.job(max_attempts=1)
        async def write_down(ctx, diary: str, n: int) -> None:
            ctx.send(diary, "line", {"n": n})

        return self.app.machine("diary").state("open").on(
            "line", None, append_to="lines"
        ), write_down

    def _take_turn(self):
        @self.app.job(ordered_by="{ledger}", max_attempts=2, backoff=0.02)
        async def take_turn(ctx, ledger: str, number: int, hold: bool = False) -> list[float]:
            began = time.monotonic()
            await asyncio.sleep(600 if hold and ctx.attempt == 1 else 0.02)
            if number % 3 == 0 and not ctx.is_last_attempt:
                raise ConnectionError("on purpose")
            return [began, time.monotonic(), ctx.attempt - 1 - (number % 3 == 0)]

        return take_turn

    def _tell_end(self):
        @self.app.job(max_attempts=1)
        async def tell_end(ctx, run_id: str, ledger: str) -> None:
            ctx.send(ledger, "ending", {"n": run_id})

        return tell_end

    def _pump(self):
        app = self.app

        @app.job(max_attempts=1)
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
            .on_end(self.tell_end)
            .max_attempts(1)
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
            .on_end(self.tell_end)
            .max_attempts(1)
            .then(plan)
            .for_each("items", branch, "branches")
            .wait_for_approval()
            .run_workflow(
                "child", self.app.workflow("child").max_attempts(1).keep_for(3600).then(conclude)
            )
        )

    def _post(self):
        """An event's text goes on to a job as one effect, and comes back as another."""
        once = self.app.job(max_attempts=1)

        @once
        async def echo(text: str) -> str:
            return text

        @once
        async def send_back(ctx, machine: str, text: str) -> None:
            ctx.send(machine, "back", {"text": text})

        async def forward(ctx, event_payload):
            ctx.enqueue(send_back, ctx.run_id, event_payload["text"])
            return "sent"

        post = (
            self.app.machine("post")
            .max_attempts(1)
            .state("empty")
            .on("parcel", "forwarding")
            .state("forwarding")
            .action(forward)
            .on("sent", "away")
            .state("away")
            .on("back", "home", merge=["text"])
            .state("home", "completed")
        )
        return post, echo

    async def send(self, parcel):
        parcel.machine = await self.post.dispatch()
        await self.patient.machine_event(parcel.machine, "parcel", {"text": parcel.text})
        job = await self.echo.enqueue(parcel.text)
        parcel.arrived["job"] = await job.result()
        parcel.arrived["machine"] = (await self.patient.machine_wait(parcel.machine)).state.get(
            "text"
        )

    async def discard(self, parcel):
        await self.patient.delete_machine(parcel.machine)

    async def begin(self, number):
        ledger, tenant = await self.ledger.dispatch({"ballast": BALLAST}), number % TENANTS
        pump = await self.pump.dispatch({"ledger": ledger, "tenant": tenant, "count": 0})
        workflow = await self.workflow.dispatch({"ledger": ledger, "ballast": BALLAST})
        parcel = None if number % PARCEL_EVERY else Parcel.of(number)
        chart = await self.relay.dispatch(relay.first_state(BALLAST))
        return Session(ledger, pump, workflow, chart, tenant, parcel)

    async def drive(self, session):
        """Events carry no `event_id`, so only the transport keeps a resend from counting twice."""
        app = self.patient
        turns = [await self.take_turn.enqueue(session.ledger, n) for n in range(ROUNDS)]
        for number in range(ROUNDS):
            await app.machine_event(session.pump, "round", {"round": number})
            session.rounds.append(number)
            if number < relay.HOLDS:
                await app.machine_event(session.relay, "hold")
            await app.machine_event(session.ledger, "mark", {"n": number})
            session.marks.append(number)
            if number == session.tenant:
                # Its runs come to rest, and are archived.
                await asyncio.sleep(PAUSE)
        await app.machine_event(session.pump, "finish")
        await app.approve_workflow(session.workflow, {"by": session.pump})
        if session.parcel:
            await self.send(session.parcel)
        session.turns = [await job.result() for job in turns]
        ends = [await app.machine_wait(session.pump), await app.workflow_wait(session.workflow)]
        ends.append(await app.machine_wait(session.relay))
        if all(end.status == "completed" for end in ends):
            await self._until_reported(session)
        # Once this is acknowledged, no failover can take back what was waited for.
        await app.machine_event(session.ledger, "close")

    async def _until_reported(self, session):
        expected = {"steps": ROUNDS * STEPS // NOTE_EVERY, "jobs": ROUNDS, "stages": len(STAGES)}
        expected["endings"] = 2
        while True:
            if not (ledger := await self.patient.machine_status(session.ledger)):
                raise MachineNotFound(session.ledger)
            state = ledger.state
            if all(len(state.get(key, ())) >= count for key, count in expected.items()):
                return
            await asyncio.sleep(0.05)

    async def read_back(self, session):
        app, runs = self.patient, (session.pump, session.ledger)
        session.pump_events, session.ledger_events = await asyncio.gather(
            *(app.machine_timeline(run, 10_000, with_state=False) for run in runs)
        )
        pump, ledger = await asyncio.gather(*map(app.machine_status, runs))
        workflow = await app.workflow_status(session.workflow)
        chart = await app.machine_status(session.relay)
        session.statuses = [str(run.status) for run in (pump, ledger, workflow, chart)]
        session.relay_state = chart.state
        session.ledger_state, session.workflow_state = ledger.state, workflow.state

    async def delete(self, session):
        machines = map(self.patient.delete_machine, (session.pump, session.ledger, session.relay))
        await asyncio.gather(*machines, self.patient.delete_workflow(session.workflow))
        if session.parcel:
            await self.discard(session.parcel)
