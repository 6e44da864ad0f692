import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.checker import Checker, leaked


def chaos(*arguments):
    """The exit code and the report of a run on one topology."""
    command = [sys.executable, "-m", "tests.chaos", "--transitions=1000", *arguments]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as run:
        try:
            output = run.stdout.read()
            return run.wait(), json.loads(output)
        finally:
            # If the test times out, this lets the run stop its servers and workers.
            run.send_signal(signal.SIGINT)


def test_a_short_run_with_each_fault_has_no_violation():
    code, report = chaos("--topology=standalone", "--faults=5", "--sessions=20")
    assert (code, report["violations"]) == (0, [])
    assert len(report["faults"]) == 5
    assert report["transitions"] >= 1000


@pytest.mark.parametrize(
    ("safeguard", "fault", "count", "signs"),
    [
        # A commit that is repeated can fail its machine, which then refuses the next event.
        (
            "fencing",
            "freeze_worker",
            30,
            ("commits", "statuses", "effects", "jobs", "a call failed"),
        ),
        ("deduplication", "lose_replies", 100, ("acknowledged", "a call failed", "statuses")),
        ("budgets", "cut_connections", 0, ("holders with live leases",)),
    ],
)
def test_the_checker_fails_when_a_safeguard_is_broken(safeguard, fault, count, signs):
    options = (f"--sabotage={safeguard}", f"--only={fault}", f"--faults={count}", "--sessions=50")
    # A claim that runs twice strands its first tasks, so without deduplication runs may stick.
    stuck_after = 8 if safeguard == "deduplication" else 60
    code, report = chaos("--topology=standalone", f"--stuck-after={stuck_after}", *options)
    assert code == 1
    violations = report["violations"]
    assert any(sign in violation for sign in signs for violation in violations), violations


def test_the_checker_notices_leaked_keys_and_growing_memory():
    assert leaked(["q:{3}:meta", "q:{3}:definitions", "q:{3}:s:00-1"]) == ["q:{3}:s:00-1"]
    checker = Checker()
    checker.check_memory([30] * 5 + [50] * 95)
    assert checker.violations == []
    checker.check_memory(range(50, 150))
    assert "grew" in checker.violations[0]
