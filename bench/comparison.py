"""The parts that time peers beside us."""

import contextlib
import shutil
from functools import partial

from bench import offline, servers, trials
from bench.environments import REQUIREMENTS, peer_version, python_for, restate_server
from bench.processes import output_of
from bench.results import OURS
from tests.support.servers import RedisServer

OURS_BUDGETED = f"{OURS}, under a group and a bucket"
OURS_ORDERED = f"{OURS}, ordered_by"
OURS_PYTHON_GUARD = f"{OURS}, Python guard"
OURS_FSYNC = f"{OURS}, fsync on every write"
OURS_LOGGED = f"{OURS}, append-only file, no fsync"
OURS_CALL = f"{OURS}, machine_call"
OURS_DELAYED, OURS_TIMED = f"{OURS}, delay=", f"{OURS}, at="
RESTATE, RESTATE_FSYNC = "Restate, no fsync", "Restate, fsync on every write"
DELAYS_MS = (1, 5)
BY_HAND = "taskiq + hash + Lua, by hand"


def _entrant(run, server, trial, library, count, options=None, **how):
    """A turn on an emptied server; None for a peer in a run of our side only."""
    if library in REQUIREMENTS:
        if run.only_ours:
            return None
        run.note_version(*peer_version(library))

    def take_turn():
        if server:
            server.client.flushall()
        return trial(server, library, run.size(count), options or {}, **how)

    return take_turn


async def _compare(run, table, entrants, rounds):
    present = {name: turn for name, turn in entrants.items() if turn}
    run.peers |= {name for name in present if not name.startswith(OURS)}
    for name, figures in (await trials.alternate(present, run.rounds or rounds)).items():
        run.record(table, name, figures)


async def jobs(run):
    """Enqueue, drain and idle latency, beside taskiq, BullMQ and saq."""
    with RedisServer() as server:
        entrant = partial(_entrant, run, server, trials.jobs, count=20_000)
        entrants = {
            OURS: entrant("queuety"),
            OURS_BUDGETED: entrant("queuety", options={"budgeted": True}, drain_only=True),
            "taskiq": entrant("taskiq"),
            "BullMQ": entrant("bullmq"),
            "saq": entrant("saq"),
        }
        await _compare(run, "jobs", entrants, rounds=5)


async def sync(run):
    """One blocking caller, and sync handlers, beside Celery and Dramatiq."""
    with RedisServer() as server:
        entrant = partial(_entrant, run, server, trials.sync_jobs)
        entrants = {
            OURS: entrant("queuety", 20_000, {"sync": True}),
            "Celery": entrant("celery", 3000),
            "Dramatiq": entrant("dramatiq", 5000),
            "Dramatiq, one thread": entrant("dramatiq", 5000, {"threads": 1}),
        }
        await _compare(run, "sync jobs", entrants, rounds=5)


async def ordered(run):
    """10,000 keys with ten jobs each, with and without ordered_by."""
    with RedisServer() as server:
        entrant = partial(_entrant, run, server, trials.keyed_jobs, "queuety", 10_000)
        entrants = {OURS: entrant(), OURS_ORDERED: entrant({"ordered": True})}
        await _compare(run, "ordered jobs", entrants, rounds=5)


async def sessions(run):
    """Whole sessions, beside one written by hand on taskiq."""
    with RedisServer() as server:
        entrant = partial(_entrant, run, server, trials.sessions, count=8000)
        guarded = entrant("queuety", options={"python_guard": True})
        entrants = _session_entrants(entrant) | {OURS_PYTHON_GUARD: guarded}
        await _compare(run, "sessions", entrants, rounds=7)


def _session_entrants(entrant):
    return {
        OURS: entrant("queuety"),
        OURS_CALL: entrant("queuety", options={"call": True}),
        BY_HAND: entrant("taskiq"),
    }


async def alone(run):
    """One session at a time, beside the hand-written one."""
    with RedisServer() as server:
        entrant = partial(_entrant, run, server, trials.sessions, count=1000, callers=1)
        await _compare(run, "alone", _session_entrants(entrant), rounds=5)


async def _over_slow_links(run, name, entrants_for, delays_ms=DELAYS_MS):
    for delay in delays_ms:
        with RedisServer() as server:
            async with servers.slow_link(server, delay / 1000) as link:
                entrants = entrants_for(partial(_entrant, run, server, link=link))
                await _compare(run, f"{name} at {delay} ms", entrants, rounds=3)


async def far_jobs(run):
    """Jobs with 1 ms and 5 ms of network delay, beside taskiq and BullMQ."""

    def entrants_for(entrant):
        drain = partial(entrant, trials.jobs, drain_only=True)
        peers = {"taskiq": drain("taskiq", 8000), "BullMQ": drain("bullmq", 8000)}
        return {OURS: drain("queuety", 20_000), **peers}

    await _over_slow_links(run, "jobs", entrants_for)


async def far_sessions(run):
    """Sessions with 1 ms and 5 ms of network delay, beside the hand-written one."""

    def entrants_for(entrant):
        return _session_entrants(partial(entrant, trials.sessions, count=3000))

    await _over_slow_links(run, "sessions", entrants_for)


async def timed(run):
    """Delayed and timed jobs beside plain ones, with 5 ms of network delay."""

    def entrants_for(entrant):
        ours = partial(entrant, trials.bulk_jobs, "queuety", 20_000)
        timings = {OURS: None, OURS_DELAYED: "delay", OURS_TIMED: "at"}
        return {name: ours({"timing": timing}) for name, timing in timings.items()}

    await _over_slow_links(run, "timed jobs", entrants_for, [5])


async def restate(run):
    """Sessions by machine_call beside Restate, with and without fsync."""
    program = None if run.only_ours else restate_server()
    if program and offline.is_in_force():
        await _beside_restate(run, program)
    elif program and offline.is_possible():
        # With its telemetry off, the server still asks GitHub for its latest release.
        python_for("restate")
        offline.run_part(run, "restate")
    else:
        if not run.only_ours:
            print("Restate needs `npm`, `unshare` and `ip`: leaving it out.")
        await _beside_restate(run, None)


async def _beside_restate(run, program):
    async with contextlib.AsyncExitStack() as exits:

        def ours(**settings):
            server = exits.enter_context(RedisServer(**settings))
            return _entrant(run, server, trials.sessions, "queuety", 6000, {"call": True})

        entrants = {
            OURS: ours(),
            OURS_LOGGED: ours(appendonly="yes", appendfsync="no"),
            OURS_FSYNC: ours(appendonly="yes", appendfsync="always"),
        }
        if program:
            run.note_version("Restate", (await output_of(program, "--version")).split()[1])
            for name, fsync in ((RESTATE, False), (RESTATE_FSYNC, True)):
                link = servers.Link(
                    await exits.enter_async_context(servers.restate(program, fsync))
                )
                entrants[name] = _entrant(run, None, trials.sessions, "restate", 2000, link=link)
        await _compare(run, "restate", entrants, rounds=3)


async def durable(run):
    """The same sessions on LangGraph, DBOS and Temporal, as far as their servers are installed."""
    async with contextlib.AsyncExitStack() as exits:
        plain = exits.enter_context(RedisServer())
        synced = exits.enter_context(RedisServer(appendonly="yes", appendfsync="always"))
        entrants = {
            OURS: _entrant(run, plain, trials.sessions, "queuety", 10_000),
            OURS_FSYNC: _entrant(run, synced, trials.sessions, "queuety", 5000),
        }
        if not run.only_ours:
            entrants |= await _durable_peers(run, exits)
        await _compare(run, "durable", entrants, rounds=3)


async def _durable_peers(run, exits):
    peer, entrants = partial(_entrant, run, None, trials.sessions), {}
    if programs := servers.find_postgres():
        url = await exits.enter_async_context(servers.postgres(programs))
        run.note_version("Postgres", (await output_of(programs / "postgres", "-V")).split()[2])
        entrants["LangGraph on Postgres"] = peer("langgraph", 500, link=servers.Link(url))
        entrants["DBOS on Postgres"] = peer("dbos", 300, link=servers.Link(url))
    else:
        print("Postgres is not installed: leaving out LangGraph and DBOS.")
    if program := shutil.which("temporal"):
        url = await exits.enter_async_context(servers.temporal(program))
        version = await output_of(program, "--version")
        run.note_version("Temporal server", version.partition("Server ")[2].split(",")[0])
        entrants["Temporal's dev server"] = peer("temporal", 400, link=servers.Link(url))
    else:
        print("`temporal` is not on PATH: leaving out Temporal.")
    return entrants
