"""An environment of its own for each peer, made with uv on first use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# The first requirement of each is the peer itself.
REQUIREMENTS = {
    "taskiq": ["taskiq", "taskiq-redis", "hiredis", "orjson"],
    "bullmq": ["bullmq", "hiredis"],
    "saq": ["saq", "redis[hiredis]", "typing-extensions"],
    "celery": ["celery", "redis[hiredis]", "kombu[redis]"],
    "dramatiq": ["dramatiq", "redis[hiredis]"],
    "langgraph": ["langgraph", "langgraph-checkpoint-postgres", "psycopg[binary,pool]"],
    "dbos": ["dbos"],
    "temporal": ["temporalio"],
    "restate": ["restate-sdk", "granian", "aiohttp"],
}
# Outside the checkout, so that several share it.
FOLDER = Path(os.environ.get("QUEUETY_BENCH_ENVS") or Path.home() / ".cache" / "queuety-bench")


def python_for(library):
    if library not in REQUIREMENTS:
        return sys.executable
    folder = FOLDER / library
    wanted, stamp = [*REQUIREMENTS[library], "uvloop"], folder / "installed"
    if not stamp.exists() or stamp.read_text().split() != wanted:
        print(f"Installing {', '.join(wanted)} into {folder}", flush=True)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile", "-p", folder, *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return str(folder / "bin" / "python")


def peer_version(library):
    """The package's name and its installed version."""
    package = REQUIREMENTS[library][0]
    ask = f"import importlib.metadata as m; print(m.version({package!r}))"
    return package, subprocess.check_output([python_for(library), "-c", ask], text=True).strip()


def restate_server():
    """The program, from its makers' npm package; None without npm."""
    folder, program = FOLDER / "restate-server", "node_modules/@restatedev/*/bin/restate-server"
    if not any(folder.glob(program)) and shutil.which("npm"):
        # The package's install script only reports the download.
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        subprocess.run([*npm, "@restatedev/restate-server"], check=True)
    return next(folder.glob(program), None)
