import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from bench import report
from bench.results import Run

ROOT = Path(__file__).parent.parent


def test_our_side_runs_at_a_tiny_size_and_is_reported(tmp_path):
    results = tmp_path / "tiny.json"
    parts = [
        "peers",
        "sync",
        "ordered",
        "timed",
        "history",
        "report",
        "--ours",
        "--quick",
        "--results",
        results,
    ]
    subprocess.run([sys.executable, "-m", "bench", *parts], cwd=ROOT, check=True)

    tables = json.loads(results.read_text())["tables"]
    assert set(tables) == {
        "jobs",
        "sync jobs",
        "ordered jobs",
        "sessions",
        "timed jobs at 5 ms",
        "history",
    }
    assert tables["sessions"]["queuety_async"]["figures"]["sessions/s"] > 0
    assert "| queuety_async, Python guard |" in results.with_suffix(".md").read_text()
    assert "queuety_async" in ElementTree.parse(results.with_suffix(".svg")).getroot().itertext()


def test_a_rerun_of_our_side_is_judged_against_the_saved_peers_and_says_so(tmp_path):
    results, page = tmp_path / "results.json", tmp_path / "page.md"
    both, again = Run(), Run(only_ours=True)
    for name, rate in {"queuety_async": 900, "slow peer": 10, "quick peer": 100}.items():
        both.record("sessions", name, {"sessions/s": rate})
    both.peers = {"slow peer", "quick peer"}
    both.save(results)
    again.began = "2099-01-01T00:00:00+00:00"
    again.record("sessions", "queuety_async", {"sessions/s": 150})
    again.save(results)

    report.write(results, page)

    assert "| quick peer | 100 | 150 | **1.5x** | at least 2.3x | **no** |" in page.read_text()
    assert "from an earlier run" in page.read_text()
