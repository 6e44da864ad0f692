import importlib
import subprocess
from pathlib import Path

from queuety_async.testing import harness
from tests.support.servers import RedisServer

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_by(spawn, name):
    with RedisServer() as server:
        environment = {"QUEUETY_REDIS_URL": server.url}
        example = spawn(EXAMPLES / name, env=environment, stdout=subprocess.PIPE, text=True)
        output, _ = example.communicate(timeout=90)
    assert example.returncode == 0
    return output.splitlines()


def test_the_saga_refunds_the_trip_that_fails_and_only_that(spawn):
    lines = printed_by(spawn, "booking_saga.py")
    assert {"Lisbon: completed", "Venice: failed, no rooms are left in Venice"} <= set(lines)
    assert [line.removeprefix("books: ") for line in lines if line.startswith("books: ")] == [
        "charged 480 for Lisbon",
        "booked a flight to Lisbon",
        "booked a hotel in Lisbon",
        "charged 480 for Venice",
        "booked a flight to Venice",
        "cancelled the flight to Venice",
        "refunded 480 for Venice",
    ]


def test_the_session_hears_of_its_research_whether_it_succeeds_or_not(spawn):
    lines = printed_by(spawn, "support_research.py")
    topics = sorted(line.split(": ")[1] for line in lines if line.startswith("  researched: "))
    assert topics == ["delivery times", "invoices", "refunds", "warranty"]
    assert "answered: [stand-in answer to: summarise 4 findings]" in lines
    assert any(
        line.startswith("handed_over: ") and "max_started_workflows(5)" in line for line in lines
    )


async def test_the_research_agents_keep_to_their_budget(monkeypatch):
    example = importlib.import_module("examples.support_research")
    model, in_flight, counts = example.stand_in_model, set(), []

    async def counted(prompt):
        in_flight.add(prompt)
        counts.append(len(in_flight))
        answer = await model(prompt)
        in_flight.remove(prompt)
        return answer

    monkeypatch.setattr(example, "stand_in_model", counted)
    async with harness(example.app):
        await example.main()
    assert len(counts) == 5
    assert max(counts) <= 2
