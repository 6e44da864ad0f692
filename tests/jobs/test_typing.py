from pathlib import Path

from mypy import api


def test_a_job_keeps_its_signature_and_result_type_for_a_type_checker():
    report, errors, status = api.run(["--strict", str(Path(__file__).with_name("typed_usage.py"))])
    assert status == 0, report + errors
