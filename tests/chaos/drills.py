"""The faults that a client takes part in, so that it can check what each one did."""

import asyncio
import contextlib
import itertools
import math
import time

import psutil

from queuety_async import JobFailed
from tests.chaos.errands import DOOMED, TICK_MS
from tests.chaos.load import PARCEL_BYTES, Load, Parcel
from tests.chaos.traps import STEPS, VICTIMS
from tests.chaos.workers import LEASE, is_gone

_THREADS = 30


class Drills:
    def __init__(self, deployment, load, checker):
        self._deployment, self._load, self._checker = deployment, load, checker
        self._app, self._notes, self._chance = load.app, deployment.notes, deployment.chance
        self._until, self._expect = checker.until, checker.expect
        self._names = (f"errand-{number}" for number in itertools.count())
        self._has_deployed = False
        cuts = list(itertools.product(STEPS, VICTIMS))
        self._cuts = itertools.cycle(self._chance.sample(cuts, len(cuts)))

    async def _lease_of(self, worker, but=()):
        """Waits until the worker has one process, which has renewed its lease meanwhile."""
        first_seen = {}

        async def renewed():
            processes = {each.pid: each for each in worker.processes() if each not in but}
            for lease in await self._app.list_workers():
                since = first_seen.setdefault(lease.id, lease.seen_at)
                if [lease.pid] == list(processes) and lease.seen_at > since:
                    return processes[lease.pid], lease.id
            return None

        return await self._until(renewed, f"a live process for {worker.queue}")

    async def _leases(self):
        found = await asyncio.gather(*map(self._lease_of, self._deployment.workers))
        return [token for _, token in found]

    @contextlib.asynccontextmanager
    async def _keeping_leases(self, what):
        before = await self._leases()
        yield
        self._expect(f"the leases after {what}", await self._leases(), before)

    def _victim(self):
        return self._chance.choice(self._deployment.workers[1:])

    async def _working_process(self, worker):
        async def listed():
            pids = {lease.pid for lease in await self._app.list_workers()}
            return next((each for each in worker.processes() if each.pid in pids), None)

        return await self._until(listed, f"a live process for {worker.queue}")

    async def kill_worker(self):
        """It is running the first of some ordered jobs, and any worker could run the rest."""
        victim, key, take_turn = self._victim(), next(self._names), self._load.take_turn
        process, _ = await self._lease_of(victim)
        turns = [await take_turn.with_options(queue=victim.queue).enqueue(key, 1, hold=True)]
        turns += [await take_turn.enqueue(key, number) for number in (2, 3, 4)]

        async def has_begun():
            return (await turns[0].info()).status != "pending"

        await self._until(has_begun, "the start of an ordered job")
        self._notes.add(DOOMED, process.pid)
        process.kill()
        await self._until(lambda: is_gone(process), "the end of a killed worker")
        self._checker.check_turns([await job.result(self._checker.patience) for job in turns])

    async def cut_a_step(self):
        """Kill a worker, Redis or the archive between two steps of moving a run."""
        (step, victim), load = next(self._cuts), self._load
        text, lines = Parcel.of(self._chance.random()).text, []
        diary = await load.diary.dispatch({"text": text})

        async def write_a_line():
            lines.append({"n": len(lines)})
            await self._check_uncharged(await load.write_down.enqueue(diary, len(lines) - 1))

        async def is_trapped():
            if not self._notes.pids("trapped"):
                await write_a_line()
                await asyncio.sleep(0.3)
            return self._notes.pids("trapped")

        self._notes.add(f"trap-{step}")
        (pid,) = await self._until(is_trapped, f"a worker to reach the step {step!r}")
        if victim == "worker":
            self._notes.add(DOOMED, pid)
            (process := psutil.Process(pid)).kill()
            await self._until(lambda: is_gone(process), "the end of a killed worker")
        fault = getattr(self._deployment, f"kill_{victim}", None)
        # The worker goes on while the server is down.
        asyncio.get_running_loop().call_soon(self._notes.remove, "trapped")
        await (fault() if victim != "worker" else asyncio.sleep(0))
        await write_a_line()

        async def read_whole():
            state = (await load.patient.machine_status(diary)).state
            return len(state.get("lines", ())) >= len(lines) and state

        state = await self._until(read_whole, f"a diary's lines after a cut at {step!r}")
        found = (state["text"] == text, sorted(state["lines"], key=lambda line: line["n"]))
        self._expect(f"a diary after its {victim} died at {step!r}", found, (True, lines))
        await load.patient.delete_machine(diary)
        self._checker.seen.update([f"{victim} killed once {step}"])

    async def freeze_worker(self):
        process = await self._working_process(self._chance.choice(self._deployment.workers))
        process.suspend()
        await asyncio.sleep(LEASE * self._chance.uniform(0.8, 1.6))
        process.resume()

    async def _enqueue(self, worker, job, *arguments):
        name = next(self._names)
        return name, await job.with_options(queue=worker.queue).enqueue(name, *arguments)

    async def _outcome(self, job):
        with contextlib.suppress(JobFailed, TimeoutError):
            await job.result(timeout=self._checker.patience)
        return await job.info()

    async def _check_uncharged(self, job, result=None):
        info = await self._outcome(job)
        found = (str(info.status), info.attempts, info.error_message, info.result)
        self._expect(f"the job {info.handler}", found, ("completed", 1, None, result))

    async def _start_bystanders(self, worker):
        """They run until the note that is returned with them is made."""
        release = next(self._names)
        jobs = [await self._enqueue(worker, job, release) for job in self._load.errands.bystanders]
        await self._until(lambda: all(self._notes.pids(name) for name, _ in jobs), "bystanders")
        return jobs, release

    async def _hang(self, kind):
        worker = self._victim()
        process, _ = await self._lease_of(worker)
        bystanders, release = await self._start_bystanders(worker)
        name, guilty = await self._enqueue(worker, self._load.errands.hangs[kind])
        await self._until(lambda: set(worker.processes()) - {process}, f"an heir after {kind}")
        self._notes.add(release)
        info = await self._outcome(guilty)
        found = (str(info.status), info.attempts, (info.error or {}).get("class"))
        self._expect(f"the job {kind}", found, ("buried", 1, "TimeoutError"))
        for _, job in bystanders:
            await self._check_uncharged(job)
        hung = self._notes.pids(name)
        self._expect(f"the first process that {kind} hung", hung[:1], [process.pid])
        await self._until(
            lambda: not any(each.pid in hung for each in worker.processes()),
            f"the end of each process that {kind} hung",
        )
        await self._app.purge_job(guilty.id)
        self._checker.seen.update(hung_processes=len(hung), bystanders=len(bystanders))

    async def stuck_thread(self):
        await self._hang("stuck_thread")

    async def blocked_loop(self):
        await self._hang("blocked_loop")

    async def busy_in_c(self):
        await self._hang("busy_in_c")

    async def asleep_in_c(self):
        await self._hang("asleep_in_c")

    async def compute(self):
        """Threads that starve the loop for over a lease, and at times a handler that holds it."""
        worker, errands = self._chance.choice(self._deployment.workers), self._load.errands
        work = [(errands.compute_in_a_thread, 1.5 * LEASE / _THREADS)] * _THREADS
        work += [(errands.compute_on_the_loop, 1.5 * LEASE)] * self._chance.randint(0, 1)
        async with self._keeping_leases("CPU-bound handlers"):
            jobs = await asyncio.gather(*(self._enqueue(worker, *each) for each in work))
            for name, job in jobs:
                await self._check_uncharged(job)
                self._expect("the starts of a CPU-bound job", len(self._notes.pids(name)), 1)
        self._checker.seen.update(cpu_bound_jobs=len(jobs))

    async def delay_network(self):
        proxy, delay = self._deployment.proxy, self._chance.uniform(0.02, 0.15)
        async with self._keeping_leases(f"a delay of {delay:.2f} s"):
            proxy.delay, end = delay, time.monotonic() + 1.5 * LEASE
            while (began := time.monotonic()) < end:
                await self._check_uncharged(await self._load.errands.greet.enqueue("x"), "hello x")
                self._expect("whether a job was delayed", time.monotonic() - began > delay, True)
                self._checker.seen.update(delayed_jobs=1)
            proxy.delay = 0

    async def cap_bandwidth(self):
        proxy, rate = self._deployment.proxy, self._chance.uniform(3e6, 12e6)
        parcel = Parcel.of(self._chance.random())
        async with self._keeping_leases(f"a cap of {rate:.0f} bytes a second"):
            proxy.rate, began = rate, time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._checker.patience):
                    await self._load.send(parcel)
            proxy.rate, took = math.inf, time.monotonic() - began
        self._checker.check_parcel(parcel)
        # It goes to Redis in an event, two effects, a job's arguments and a result.
        self._expect("whether a parcel was slowed", took > 5 * PARCEL_BYTES / rate, True)
        await self._load.discard(parcel)
        self._checker.seen.update(slowed_parcels=1)

    async def deploy(self):
        """To the second version and back. All but a run's first deploy spare the first worker."""
        places = range(self._has_deployed, len(self._deployment.workers))
        is_whole, self._has_deployed = not self._has_deployed, True
        new = Load(*self._deployment.load_arguments, version=2)
        await self._leases()
        async with new.app:
            early = await self._enqueue_too_new(new.errands)
            await self._roll(places, 2)
            for job, result in early:
                await self._check_uncharged(job, result)
            await self._check_uncharged(await self._load.errands.greet.enqueue("x"), "hello x")
            await self._check_ticks(2, alone=is_whole)
            await self._roll(places, 1)
            for job, _ in await self._enqueue_too_new(new.errands):
                await job.cancel()
            await self._check_ticks(1, alone=True)

    async def _enqueue_too_new(self, errands):
        """Returns the jobs and their results, once old workers have put them aside."""
        jobs = [await errands.greet.enqueue("x", "hi"), await errands.wave.enqueue("x")]

        async def are_put_aside():
            return sum((await self._app.queue_stats()).unhandled.values()) == len(jobs)

        await self._until(are_put_aside, "old workers to leave new jobs alone")
        self._checker.seen.update(jobs_put_aside=len(jobs))
        return list(zip(jobs, ("hi x", "bye x"), strict=True))

    async def _roll(self, places, version):
        """As the manual says: start a new worker, wait for it, and stop the old one."""
        for place in places:
            old = self._deployment.workers[place]
            process = await self._working_process(old)
            bystanders, release = await self._start_bystanders(old)
            new = self._deployment.workers[place] = self._deployment.start_worker(place, version)
            await self._working_process(new)
            await self._drain(old, release)
            for name, job in bystanders:
                await self._check_uncharged(job)
                self._expect("who ran a draining job", self._notes.pids(name), [process.pid])
            self._checker.seen.update(drained_workers=1)

    async def _drain(self, worker, release):
        log, worker.is_leaving = self._deployment.log, True
        before = len(log.entries("worker_draining"))
        worker.supervisor.terminate()
        await self._until(lambda: len(log.entries("worker_draining")) > before, "a drain")
        self._notes.add(release)
        await self._until(lambda: worker.supervisor.poll() is not None, "the end of a drain")
        left = (worker.supervisor.returncode, worker.processes())
        self._expect("a drained worker's exit code and processes", left, (0, []))

    async def _check_ticks(self, version, alone):
        """This version's schedule fires; and if it is alone, nothing else does, on its own beat."""
        observer, due = Load(*self._deployment.load_arguments, version=version), {}
        observer.errands.schedule()

        async def has_ticked(times):
            (schedule,) = await observer.app.list_schedules()
            if schedule.last_id:
                tick = await observer.app.job_status(schedule.last_id)
                if tick.arguments["version"] == version:
                    due.setdefault(tick.id, schedule.next_run_at)
                elif due and alone:
                    self._expect("the version of a tick", tick.arguments["version"], version)
            return len(due) >= times

        async with observer.app:
            await self._until(lambda: has_ticked(2), f"ticks of version {version}")
        if alone:
            first, second = due.values()
            apart_ms = round((second - first).total_seconds() * 1000)
            self._expect("a tick's distance from its beat", apart_ms % TICK_MS[version], 0)
        self._checker.seen.update(ticks=len(due))

    @contextlib.asynccontextmanager
    async def _with_a_frozen_sentinel(self):
        """It stays frozen until a worker has said so."""
        deployment = self._deployment
        sentinel = self._chance.choice(deployment.servers.sentinels[:-1])

        def complaints():
            entries = deployment.log.entries("sentinel_unreachable")
            return sum(entry["at"].endswith(f":{sentinel.port}") for entry in entries)

        def is_followed():
            listeners = sum(int(each["sub"]) > 1 for each in sentinel.client.client_list())
            return listeners > len(deployment.workers)

        await self._until(is_followed, "every process to follow a sentinel")
        before = complaints()
        async with deployment.frozen(sentinel):
            yield
            await self._until(lambda: complaints() > before, "a frozen sentinel to be noticed")
        self._checker.seen.update(noticed_sentinels=1)

    async def freeze_sentinel(self):
        async with self._with_a_frozen_sentinel():
            # Each process must then ask the sentinels for the primary.
            for node in self._deployment.nodes:
                node.client.client_kill_filter(_type="normal")

    async def fail_over_with_frozen_sentinel(self):
        async with self._with_a_frozen_sentinel():
            await self._deployment.fail_over()
