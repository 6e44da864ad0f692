import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.chaos.checker import Checker, Violated, leaked
from tests.chaos.load import Parcel
from tests.chaos.workers import is_gone
from tests.support.s3 import need_s3


def survivors(group):
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process.pid) == group and not is_gone(process):
                yield process


def chaos(*arguments):
    """The exit code and the report of a run on one topology, which must leave no process."""
    need_s3()
    command = [sys.executable, "-m", "tests.chaos", "--transitions=1000", *arguments]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, process_group=0) as run:
        try:
            report = json.loads(run.stdout.readline())
            code = run.wait()
        finally:
            # If the test times out, this lets the run stop its servers and workers.
            run.send_signal(signal.SIGINT)
    assert list(survivors(run.pid)) == []
    return code, report


@pytest.mark.timeout(300)
def test_a_short_run_has_no_violation():
    # The hangs that are left out take the longest, and tests/cli/test_supervision.py has them.
    faults = (
        *("deploy", "kill_worker", "freeze_worker", "cut_connections", "blocked_loop", "compute"),
        *("lose_replies", "kill_redis", "delay_network", "cap_bandwidth"),
        *("kill_archive", "cut_a_step"),
    )
    only = (f"--only={fault}" for fault in faults)
    code, report = chaos("--topology=standalone", f"--faults={len(faults)}", "--sessions=5", *only)
    assert (code, report["violations"]) == (0, [])
    assert report["faults"] == dict.fromkeys(faults, 1)
    assert report["transitions"] >= 1000
    effects = {"drained_workers", "hung_processes", "cpu_bound_jobs", "delayed_jobs", "parcels"}
    assert report["seen"]["ordered_jobs_cut_off"] > 0
    assert effects <= report["seen"].keys()
    assert min(report["seen"]["archived"], report["seen"]["woken"]) > 0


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
        ("order", "cut_connections", 0, ("the times of ordered jobs",)),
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


def test_the_checker_notices_a_parcel_that_is_cut_short_or_missing():
    checker, parcel = Checker(), Parcel.of(1)
    parcel.arrived["job"] = parcel.text[:-1]
    checker.check_parcel(parcel)
    assert checker.violations == [
        "a parcel came back from its job as 1048575 other characters",
        "a parcel came back from its machine as nothing",
    ]


def test_the_checker_notices_a_process_that_no_fault_ended():
    checker, ended = Checker(), {"event": "worker_process_ended", "pid": 7, "code": -9}
    checker.check_log([ended], doomed=[7])
    with pytest.raises(Violated):
        checker.check_log([ended], doomed=[8])
