"""A run's settings, and the file of results that its parts add to."""

import importlib.metadata
import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import psutil

from queuety_async.store.embedded.server import find_server

OURS = "queuety_async"


def shown(figure):
    """Three significant digits, which is more than a benchmark repeats to."""
    rounded = float(f"{figure:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 3):g}"


def _hardware():
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"{memory:.0f} GiB of memory, {platform.system()}"
    )


def _versions():
    server = subprocess.check_output([find_server(), "--version"], text=True).split()
    return {
        "Python": platform.python_version(),
        f"{server[0]} server": server[2].removeprefix("v="),
        **{name: importlib.metadata.version(name) for name in ("queuety-async", "redis", "uvloop")},
    }


class Run:
    """`tables` maps a table's name to its rows, and a row's name to its figures."""

    def __init__(self, scale=1.0, rounds=None, only_ours=False):
        self.scale = scale
        self.rounds = rounds
        self.only_ours = only_ours
        self.began = datetime.now(UTC).isoformat(timespec="seconds")
        self.versions = _versions()
        self.tables = {}
        self.peers = set()

    def size(self, full, least=1):
        return max(least, round(full * self.scale))

    def pause(self, seconds):
        """A length of time to watch for, which is shorter in a small run."""
        return seconds * min(1, max(0.2, self.scale))

    def note_version(self, name, version):
        self.versions[name] = version

    def record(self, table, row, figures):
        self.tables.setdefault(table, {})[row] = figures
        listed = "; ".join(f"{shown(figure)} {column}" for column, figure in figures.items())
        print(f"  {table} | {row}: {listed}", flush=True)

    def save(self, path):
        """Replace the tables that were measured. A run of our side keeps the peers' old rows."""
        saved = json.loads(path.read_text()) if path.exists() else {"versions": {}, "tables": {}}
        saved["hardware"] = _hardware()
        saved["versions"] |= self.versions
        for table, rows in self.tables.items():
            old = saved["tables"].get(table, {})
            kept = {name: row for name, row in old.items() if self.only_ours and row["peer"]}
            saved["tables"][table] = {
                name: {
                    "run": self.began,
                    "scale": self.scale,
                    "peer": name in self.peers,
                    "figures": {column: float(f"{n:.5g}") for column, n in figures.items()},
                }
                for name, figures in rows.items()
            } | kept
        path.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")
