from queuety_async import Queuety
from tests.support.servers import RedisServer


def results(cli, *words, code=0):
    return {f["check"]: f["result"] for f in cli.json("doctor", *words, code=code)["findings"]}


def test_a_durable_server_passes_strictly(cli):
    with RedisServer(appendonly="yes") as server:
        cli.url = server.url
        assert set(results(cli, "--strict", *cli.with_app).values()) == {"ok"}


def test_no_persistence_is_a_warning_that_strict_fails(cli):
    assert results(cli)["persistence"] == "warn"
    assert "appendonly yes" in cli("doctor", "--strict", code=1).stdout


def test_eviction_and_full_memory_fail(cli):
    with RedisServer(maxmemory_policy="allkeys-lru") as server:
        cli.url = server.url
        assert results(cli, *cli.with_app, code=1)["eviction"] == "fail"
        server.client.config_set("maxmemory-policy", "noeviction")
        server.client.set("ballast", "x" * 20_000_000)
        server.client.config_set("maxmemory", 20_000_000)
        assert results(cli, code=1)["memory"] == "fail"


def test_work_that_no_worker_or_code_can_do_is_reported(cli):
    other = Queuety()

    async def archive():
        return "archived"

    @other.job
    async def retired(): ...

    machine = other.machine("old").state("a").action(archive).on("archived", "b")
    cli.inside(machine.state("b", "completed").dispatch, other)
    cli.inside(retired.enqueue, other)
    assert results(cli)["workers"] == "warn"
    assert "archive" in cli("doctor", *cli.with_app, code=1).stdout
    cli.work()
    assert results(cli, code=1)["handlers"] == "fail"
    assert "retired" in cli("doctor", code=1).stdout
