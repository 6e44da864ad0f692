"""Break a safeguard in this process's copy of the script, to show that the checker notices."""

from queuety_async.store import linker

SABOTAGES = {
    "fencing": {
        "if not leases.holds(attempt.token) then": "if false then",
        "run.fencing_token == attempt.fencing_token": "true",
    },
    "deduplication": {"batch.earlier and batch.earlier[number]": "nil"},
    "budgets": {'return "concurrency"': "return nil"},
    "order": {
        "if last then\n    job_states.write(": "if false then\n    job_states.write(",
    },
}


def sabotage(name):
    body = linker._body()
    for sound, broken in SABOTAGES[name].items():
        assert sound in body, f"the script no longer has {sound!r}"
        body = body.replace(sound, broken)
    linker._body = lambda: body
    linker.script.cache_clear()
