"""Whether this Redis, these workers and this code will keep work moving.

`queuety doctor` prints these findings, and the debugger's overview opens with them.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from queuety_async.app import Queuety
from queuety_async.kernel.runtime import runtime_of
from queuety_async.model.checks import listed
from queuety_async.model.job_records import QueueStats, ServerInfo, WorkerInfo
from queuety_async.model.run_records import ArchiveInfo

_MEMORY_WARNING, _MEMORY_FAILURE = 0.8, 0.95
_ARCHIVE_BACKLOG_WARNING = 10_000
# The others also give the version of Redis that they imitate.
_PRODUCTS = ("valkey", "dragonfly", "upstash")


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    result: Literal["ok", "warn", "fail", "skip"]
    check: str
    message: str
    queue: str | None = None


def _version(server: ServerInfo) -> Finding:
    product = next((each for each in _PRODUCTS if f"{each}_version" in server.info), "redis")
    version, shards = (
        server.info.get(f"{product}_version", "of unknown version"),
        len(server.shards),
    )
    where = f"at {server.address}, with {shards} shard{'s' * (shards != 1)}"
    return Finding("ok", "server", f"{product.title()} {version} {where}")


def _untold(check: str) -> Finding:
    return Finding("skip", check, "the server does not say; see your provider's settings")


def _writes(refusal: str | None) -> Finding:
    if refusal:
        return Finding("fail", "writes", f"writes are refused: {refusal}")
    return Finding("ok", "writes", "accepted")


def _persistence(info: dict[str, str]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding("fail", "persistence", "the last write to disk failed; see Redis's log")
    if "aof_enabled" not in info:
        return _untold("persistence")
    if info["aof_enabled"] == "1":
        return Finding("ok", "persistence", "the append-only file is on")
    loss = "a restart loses what came after the last snapshot, if any"
    return Finding("warn", "persistence", f"{loss}; set appendonly yes")


def _eviction(info: dict[str, str], accepted: bool) -> Finding:
    if not (policy := info.get("maxmemory_policy")):
        return _untold("eviction")
    if policy == "noeviction":
        return Finding("ok", "eviction", policy)
    advice = "set maxmemory-policy noeviction"
    if policy.startswith("allkeys"):
        result: Literal["warn", "fail"] = "warn" if accepted else "fail"
        return Finding(result, "eviction", f"{policy} can evict live machines and jobs; {advice}")
    return Finding("warn", "eviction", f"{policy} can evict keys that expire; {advice}")


def _memory(info: dict[str, str]) -> Finding:
    if "used_memory" not in info:
        return _untold("memory")
    used, limit = int(info["used_memory"]), int(info.get("maxmemory", 0))
    ceiling = limit or int(info.get("total_system_memory", 0))
    message = f"{used / 2**20:,.0f} MiB used"
    if ceiling:
        message += f" of {ceiling / 2**20:,.0f} MiB" + ("" if limit else " (no maxmemory is set)")
    if not ceiling or used < ceiling * _MEMORY_WARNING:
        return Finding("ok", "memory", message)
    message += "; add memory, or purge what has ended"
    return Finding("warn" if used < ceiling * _MEMORY_FAILURE else "fail", "memory", message)


def _archive(info: ArchiveInfo) -> Iterator[Finding]:
    if info.is_needed:
        advice = "give the app an archive, so that resting runs leave it"
        yield Finding("warn", "archive", f"runs fill over half of Redis; {advice}")
    elif info.problem:
        yield Finding("fail", "archive", info.problem)
    if info.location:
        yield Finding(
            "warn" if info.backlog + info.waking > _ARCHIVE_BACKLOG_WARNING else "ok",
            "archive",
            f"{info.runs:,} runs in {info.bytes / 2**20:,.1f} MiB ({info.location}); "
            f"{info.backlog:,} are due to go there, and {info.waking:,} to come back",
        )


def _workers(queues: Sequence[QueueStats], workers: Sequence[WorkerInfo]) -> Finding:
    unserved = [
        each.queue
        for each in queues
        if (each.pending or each.running or each.delayed or each.parked)
        and not any(worker.serves(each.queue) for worker in workers)
    ]
    if unserved:
        return Finding("warn", "workers", f"no worker serves the work in {listed(unserved)}")
    return Finding("ok", "workers", f"{len(workers)} running")


def _queues(queues: Sequence[QueueStats]) -> Iterator[Finding]:
    for each in queues:
        if each.paused:
            yield Finding("warn", "queues", f"{each.queue!r} is paused", each.queue)
        if each.dead:
            message = f"{each.dead} in {each.queue!r}; see `queuety jobs dead`"
            yield Finding("warn", "dead letters", message, each.queue)
        for handlers, count in each.unhandled.items():
            message = f"{count} in {each.queue!r} wait for a worker that has {handlers}"
            yield Finding("fail", "handlers", message, each.queue)


async def check_servers(app: Queuety, accepts_eviction: bool) -> list[Finding]:
    """This opens connections of its own."""
    findings = []
    if runtime_of(app).store.server.is_default:
        advice = "set QUEUETY_REDIS_URL to your Redis, or to `embedded` if that is meant"
        findings.append(Finding("warn", "server", f"no Redis is named, so this is local; {advice}"))
    for server in await app.server_info():
        info = server.info
        eviction = _eviction(info, accepts_eviction)
        findings += [_version(server), _persistence(info), eviction, _memory(info)]
        if server.shards:
            findings.append(_writes(await runtime_of(app).store.write_refusal(server.shards[0])))
    return [*findings, *_archive(await app.archive_info())]


async def check_work(
    app: Queuety, queues: Sequence[QueueStats], workers: Sequence[WorkerInfo]
) -> list[Finding]:
    findings = [_workers(queues, workers), *_queues(queues)]
    if await app.undelivered_events(1):
        message = "some events were never taken; see `queuety machines undelivered`"
        findings.append(Finding("warn", "events", message))
    return findings


async def check_code(app: Queuety) -> list[Finding]:
    """For an app that has the workers' handlers. This reads every job."""
    return [
        Finding(
            "fail",
            "code",
            f"{each.live} live of {each.name!r} "
            f"({each.definition_version or each.definition_hash or each.kind}) "
            f"need {listed(each.handlers)}, which the app lacks",
        )
        for each in await app.missing_handlers()
    ] or [Finding("ok", "code", "the app has every handler that live runs and jobs name")]
