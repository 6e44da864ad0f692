"""Run a part where loopback is the only network, for a server that would call home."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from bench.processes import ROOT

_ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def is_in_force():
    return [name for name, each in psutil.net_if_stats().items() if each.isup] == ["lo"]


def is_possible():
    return shutil.which("unshare") and subprocess.run([*_ISOLATED, "true"]).returncode == 0


def run_part(run, name):
    with tempfile.TemporaryDirectory(prefix="queuety-bench-") as folder:
        results = Path(folder) / "results.json"
        options = [f"--scale={run.scale}", f"--results={results}"]
        options += [f"--rounds={run.rounds}"] if run.rounds else []
        command = [*_ISOLATED, sys.executable, "-m", "bench", name, *options]
        subprocess.run(command, cwd=ROOT, check=True)
        saved = json.loads(results.read_text())
    run.versions |= saved["versions"]
    for table, rows in saved["tables"].items():
        run.tables[table] = {label: row["figures"] for label, row in rows.items()}
        run.peers |= {label for label, row in rows.items() if row["peer"]}
