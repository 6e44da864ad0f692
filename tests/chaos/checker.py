"""Compare what clients were told with what Redis holds."""

import asyncio
import inspect
import itertools
import statistics
import time
from collections import Counter, defaultdict

from queuety_async.cli.exits import UNAVAILABLE
from tests.chaos import relay
from tests.chaos.load import BALLAST, NOTE_EVERY, ROUNDS, STAGES, STEPS, TENANT_LIMIT

# What an empty namespace keeps, if its workers have a schedule.
_LASTING_KEYS = ("meta", "definitions", "schedules")
_MEMORY_GROWTH = 1.2
# A supervisor hides a process that ends, and a worker outlives its own errors, but both log them.
ENDINGS = ("worker_process_ended", "worker_process_hung", "worker_process_killed")
ERRORS = ("loop_failed", "store_batch_failed", "task_failed_unexpectedly")


class Violated(Exception):
    """Ends the run at its first violation."""


class Checker:
    """`seen` counts the effects of faults. `patience` is how long anything may take."""

    def __init__(self, patience=60):
        self.patience = patience
        self.seen = Counter()
        self.violations = []
        self.transitions = 0
        self.sessions = 0
        self.most_holders = 0
        self._holds = defaultdict(list)

    def violate(self, what):
        self.violations.append(what)
        raise Violated

    def expect(self, what, found, expected):
        if found != expected:
            self.violate(f"{what}: {found}, not {expected}")

    async def until(self, condition, what):
        """Returns the first true value of a sync or async function."""
        deadline = time.monotonic() + self.patience
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            if time.monotonic() > deadline:
                self.violate(f"waited {self.patience} s for {what}")
            await asyncio.sleep(0.05)

    def check_log(self, entries, doomed):
        """A process may end if a fault was meant to end it, or if Redis was away as it started."""
        for entry in entries:
            excused = entry.get("pid") in doomed or entry.get("code") == UNAVAILABLE
            if entry["event"] in ERRORS or not excused:
                self.violate(f"a worker logged {entry}")

    def check_parcel(self, parcel):
        for way in ("job", "machine"):
            if (text := parcel.arrived.get(way)) != parcel.text:
                found = "nothing" if text is None else f"{len(text)} other characters"
                self.violations.append(f"a parcel came back from its {way} as {found}")
        self.seen.update(parcels=1)

    def check_turns(self, turns):
        moments = [moment for turn in turns for moment in turn[:2]]
        if moments != sorted(moments):
            self.violations.append(f"the times of ordered jobs overlap or cross: {turns}")
        cut_off = sum(lost > 0 for *_, lost in turns)
        self.seen.update(ordered_jobs=len(turns), ordered_jobs_cut_off=cut_off)

    def _compare(self, session, what, found, expected):
        if found != expected:
            self.violations.append(f"{what} in {session.pump}: {found}, not {expected}")

    def check_session(self, session):
        """Equal lists mean that nothing was lost, nothing was applied twice, and order held."""
        events, counts = session.pump_events, list(range(1, ROUNDS * STEPS + 1))
        outputs = [event.output for event in events if event.event == "action_completed"]
        received = [event for event in events if event.event == "event_received"]
        rounds = [event.input["round"] for event in received if event.event_name == "round"]
        self._compare(session, "statuses", set(session.statuses), {"completed"})
        self._compare(session, "acknowledged rounds", rounds, session.rounds)
        self._compare(session, "commits", [o["count"] for o in outputs if "count" in o], counts)

        def reported(key):
            return [entry["n"] for entry in session.ledger_state.get(key, ())]

        self._compare(session, "acknowledged marks", reported("marks"), session.marks)
        self._compare(session, "effects", reported("steps"), counts[NOTE_EVERY - 1 :: NOTE_EVERY])
        self._compare(session, "jobs", sorted(reported("jobs")), counts[STEPS - 1 :: STEPS])
        ended = sorted([session.pump, session.workflow])
        self._compare(session, "endings told", sorted(reported("endings")), ended)
        stages, state = reported("stages"), session.workflow_state
        in_order = [*stages[:1], *sorted(stages[1:-1]), *stages[-1:]]
        joined = [each["output"]["n"] for each in state.get("branches", {}).get("results", ())]
        self._compare(session, "the workflow's effects", in_order, STAGES)
        self._compare(session, "the workflow's branches", joined, STAGES[1:-1])
        self._compare(session, "acknowledged signal", state.get("approval"), {"by": session.pump})
        self._compare(session, "ordered jobs", len(session.turns), ROUNDS)
        self.check_turns(session.turns)
        self._compare(session, "the chart", session.relay_state, relay.last_state(BALLAST))
        if session.parcel:
            self.check_parcel(session.parcel)
        self._holds[session.tenant] += [output["held"] for output in outputs if output.get("held")]
        everything = itertools.chain(events, session.ledger_events)
        self.transitions += sum(event.event == "transitioned" for event in everything)
        self.sessions += 1

    def check_budgets(self):
        """From the times that handlers noted themselves, on the one clock of this machine."""
        for tenant, holds in self._holds.items():
            changes = sorted(step for began, ended in holds for step in ((began, 1), (ended, -1)))
            most = max(itertools.accumulate(change for _, change in changes), default=0)
            self.most_holders = max(self.most_holders, most)
            if most > TENANT_LIMIT:
                self.violations.append(f"tenant {tenant} had {most} holders with live leases")

    def check_memory(self, samples):
        """Returns a worker's typical memory in the second and the last quarter of its life."""
        quarter = len(samples) // 4
        early, late = map(statistics.median, (samples[quarter : 2 * quarter], samples[-quarter:]))
        if late > early * _MEMORY_GROWTH:
            self.violations.append(f"a worker grew from {early:.0f} to {late:.0f} MiB")
        return early, late


def leaked(keys):
    return sorted(key for key in keys if key.partition("}:")[2] not in _LASTING_KEYS)
