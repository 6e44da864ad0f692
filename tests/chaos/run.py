"""One run on one deployment: sessions and faults side by side, and then the last checks."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter

import psutil

from queuety_async import QueuetyError
from queuety_async.store.operations import upkeep
from tests.chaos.checker import ENDINGS, ERRORS, Checker, Violated, leaked
from tests.chaos.drills import Drills
from tests.chaos.errands import DOOMED
from tests.chaos.load import Load
from tests.chaos.whereabouts import whereabouts
from tests.support.waiting import eventually

_START_SECONDS, _TIDY_SECONDS = 60, 20
_PAST_RETENTION_MS = 30 * 86_400_000
# Two minutes. Before then, a worker is still meeting its first threads and large values.
_LEAST_MEMORY_SAMPLES = 240
_COUNTED_EVENTS = ("lease_lost", "recovering_worker", "event_loop_blocked", "redis_unreachable")


class Run:
    def __init__(self, deployment, transitions, faults, sessions, only, stuck_after):
        self._deployment, self._stuck_after = deployment, stuck_after
        self._wanted_transitions, self._sessions = transitions, sessions
        self._plan = self._choose_faults(faults, only)
        self._load = Load(*deployment.load_arguments)
        self._checker = Checker(stuck_after)
        self._drills = Drills(deployment, self._load, self._checker)
        self._faults = Counter()
        self._memory, self._evidence = [], []
        self._followed = None
        self._numbers = itertools.count()

    def _choose_faults(self, count, only):
        """Each kind once, and then by weight."""
        chance, offered = self._deployment.chance, self._deployment.faults
        weights = {kind: weight for kind, weight in offered.items() if not only or kind in only}
        if not weights:
            raise SystemExit(f"--only takes one of {', '.join(offered)} on this topology")
        kinds = list(weights)
        return (kinds + chance.choices(kinds, list(weights.values()), k=count))[:count]

    async def perform(self, time_limit):
        checker, began = self._checker, time.monotonic()
        async with self._load.app:
            try:
                async with asyncio.timeout(time_limit):
                    await self._load_and_disturb()
            except* Violated:
                pass
            except* QueuetyError as errors:
                checker.violations += [f"a call failed: {each!r}" for each in errors.exceptions]
            except* TimeoutError:
                checker.violations.append(f"the run did not end within {time_limit} s")
            checker.check_budgets()
            if not checker.violations:
                await self._check_leftovers()
        checker.seen.update(
            each["event"] for each in self._deployment.log.entries(*_COUNTED_EVENTS)
        )
        notes = self._deployment.notes
        checker.seen.update(archived=len(notes.pids("let_go")), woken=len(notes.pids("restored")))
        soaked = len(self._memory) >= _LEAST_MEMORY_SAMPLES
        return {
            "seconds": round(time.monotonic() - began),
            "sessions": checker.sessions,
            "transitions": checker.transitions,
            "faults": dict(self._faults),
            "seen": dict(checker.seen),
            "most_holders": checker.most_holders,
            "worker_mib": checker.check_memory(self._memory) if soaked else None,
            "violations": checker.violations,
            "evidence": self._evidence,
        }

    async def _load_and_disturb(self):
        async def all_have_started():
            return len(await self._load.app.list_workers()) >= len(self._deployment.workers)

        await eventually(all_have_started, _START_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._sessions):
                tasks.create_task(self._keep_sessions_going())
            tasks.create_task(self._disturb())
            tasks.create_task(self._watch_workers())

    def _is_done(self):
        enough = self._checker.transitions >= self._wanted_transitions
        return enough and self._faults.total() == len(self._plan)

    async def _keep_sessions_going(self):
        load = self._load
        while not self._is_done():
            session = await load.begin(next(self._numbers))
            with contextlib.suppress(TimeoutError):
                # A run that is stuck then shows as not completed.
                async with asyncio.timeout(self._stuck_after):
                    await load.drive(session)
            await load.read_back(session)
            self._checker.check_session(session)
            if self._checker.violations:
                self._describe(session)
                raise Violated
            await load.delete(session)

    def _describe(self, session):
        last = [
            f"{e.id} {e.event} in {e.state_name} at {e.created_at}" for e in session.pump_events
        ]
        self._evidence = self._evidence or [
            *last[-6:],
            *whereabouts(self._deployment.nodes, session.pump),
        ]

    async def _disturb(self):
        for place, kind in enumerate(self._plan):
            await asyncio.sleep(self._deployment.chance.uniform(0.05, 0.4))
            while self._checker.transitions < self._wanted_transitions * place / len(self._plan):
                await asyncio.sleep(0.05)
            await (getattr(self._drills, kind, None) or getattr(self._deployment, kind))()
            self._faults[kind] += 1

    async def _watch_workers(self):
        deployment = self._deployment
        while not self._is_done():
            await asyncio.sleep(0.5)
            for worker in deployment.serving_workers():
                self._checker.expect("a supervisor's exit code", worker.supervisor.poll(), None)
            logged = deployment.log.entries(*ENDINGS, *ERRORS)
            self._checker.check_log(logged, deployment.notes.pids(DOOMED))
            for process in deployment.workers[0].processes():
                if process != self._followed:
                    self._followed, self._memory = process, []
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._memory.append(process.memory_info().rss / 2**20)

    async def _check_leftovers(self):
        """Every run has been deleted, so once retention has passed, nothing may be left."""
        app, deadline = self._load.app, time.monotonic() + _TIDY_SECONDS
        self._deployment.kill_workers()
        shards = app._runtime.store.shards
        while (left := leaked(self._deployment.keys())) and time.monotonic() < deadline:
            await asyncio.gather(*(upkeep.shift_clock(s, _PAST_RETENTION_MS) for s in shards))
            async with app.worker(lease=1) as worker:
                await worker.until_idle()
            await asyncio.gather(*map(upkeep.sweep, shards))
            await asyncio.sleep(0.1)
        if left:
            self._checker.violations.append(f"{len(left)} keys leaked: {left[:10]}")
            self._evidence = whereabouts(self._deployment.nodes, "")
        elif orphans := self._deployment.s3.objects():
            self._checker.violations.append(f"{len(orphans)} objects leaked: {orphans[:10]}")
