import subprocess
from pathlib import Path

from tests.support.servers import RedisServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "tenant_budget.py"


def test_small_tenants_finish_before_the_flood_that_came_first(spawn):
    with RedisServer() as server:
        environment = {"QUEUETY_REDIS_URL": server.url}
        example = spawn(EXAMPLE, env=environment, stdout=subprocess.PIPE, text=True)
        output, _ = example.communicate(timeout=90)
    assert example.returncode == 0
    finished = [line.split()[0] for line in output.splitlines() if " tokens in " in line]
    assert sorted(finished[:-1]) == [f"shop-{number}" for number in range(1, 9)]
    assert finished[-1] == "flood"
