import subprocess
import sys
from pathlib import Path

import pytest

from scripts import stubs

USAGE = Path(__file__).with_name("typed_usage.py")


def test_the_stubs_follow_the_async_calls():
    assert stubs.STUB.read_text() == stubs.render(), "sync.pyi is out of date: run `make stubs`"


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]], ids=max
)
def test_a_type_checker_sees_the_arguments_and_results_of_blocking_calls(checker):
    command = [sys.executable, "-m", *checker, USAGE]
    checked = subprocess.run(command, cwd=USAGE.parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
