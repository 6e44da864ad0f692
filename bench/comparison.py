"""The parts that time peers beside us."""

import contextlib
import shutil
from functools import partial

from bench import servers, trials
from bench.environments import REQUIREMENTS, peer_version
from bench.processes import output_of
from bench.results import OURS
from tests.support.servers import RedisServer

OURS_BUDGETED = f"{OURS}, under a group and a bucket"
OURS_ORDERED = f"{OURS}, ordered_by"
OURS_PYTHON_GUARD = f"{OURS}, Python guard"
OURS_FSYNC = f"{OURS}, fsync on every write"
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
        entrant = partial(_entrant, run, server, trials.sessions, count=10_000)
        entrants = {
            OURS: entrant("queuety"),
            OURS_PYTHON_GUARD: entrant("queuety", options={"python_guard": True}),
            BY_HAND: entrant("taskiq"),
        }
        await _compare(run, "sessions", entrants, rounds=15)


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
        entrants["LangGraph on Postgres"] = peer("langgraph", 500, url=url)
        entrants["DBOS on Postgres"] = peer("dbos", 300, url=url)
    else:
        print("Postgres is not installed: leaving out LangGraph and DBOS.")
    if program := shutil.which("temporal"):
        url = await exits.enter_async_context(servers.temporal(program))
        version = await output_of(program, "--version")
        run.note_version("Temporal server", version.partition("Server ")[2].split(",")[0])
        entrants["Temporal's dev server"] = peer("temporal", 400, url=url)
    else:
        print("`temporal` is not on PATH: leaving out Temporal.")
    return entrants
