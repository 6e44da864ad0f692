"""What a stretch of work cost: time, each process's CPU, and Redis's CPU and memory."""

import time

from bench.processes import cpu_seconds
from tests.support.servers import RedisServer


def redis_server(**settings):
    """A server whose SLOWLOG keeps every call of a millisecond or more."""
    return RedisServer(**{"slowlog_log_slower_than": 1000, "slowlog_max_len": 100_000} | settings)


class Meter:
    """A context manager. `server` may be None; `processes` are named by keyword."""

    def __init__(self, server, **processes):
        self.server = server
        self.processes = {name: process for name, process in processes.items() if process}

    def _cpu(self):
        used = {name: cpu_seconds(process) for name, process in self.processes.items()}
        if self.server:
            info = self.server.client.info("cpu")
            used["Redis"] = info["used_cpu_sys"] + info["used_cpu_user"]
        return used

    def _stored_bytes(self):
        if not self.server:
            return 0
        self.server.client.slowlog_reset()
        info = self.server.client.info("memory")
        buffers = sum(int(client["tot-mem"]) for client in self.server.client.client_list())
        return info["used_memory"] - info["mem_not_counted_for_evict"] - buffers

    def __enter__(self):
        self._bytes_before, self._cpu_before = self._stored_bytes(), self._cpu()
        self._began = time.monotonic()
        return self

    def __exit__(self, failure, *_):
        if failure:
            return
        self.seconds = time.monotonic() - self._began
        self.cpu = {name: used - self._cpu_before[name] for name, used in self._cpu().items()}
        slow = self.server.client.slowlog_get(100_000) if self.server else []
        self.longest_ms = max((call["duration"] for call in slow), default=0) / 1000
        self.bytes = self._stored_bytes() - self._bytes_before

    def cpu_each(self, count):
        return {f"{name} µs": used / count * 1e6 for name, used in self.cpu.items()}

    def busy(self, name):
        return {f"{name} CPU %": self.cpu[name] / self.seconds * 100} if name in self.cpu else {}

    def idle_cpu(self):
        return {f"idle {name} CPU %": used / self.seconds * 100 for name, used in self.cpu.items()}
