import itertools
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from examples import agent_session, chat_agent, order_webhooks, review_loop
from queuety_async.testing import harness
from tests.machines.support import data, place, rejected, undelivered

EXAMPLES = Path(agent_session.__file__).parent


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("agent_session", ["guard_completed", "completed: {", "Research: Find competitors"]),
        ("chat_agent", ["You said: Hello", "[stopped]", "The tool says: sent to team@example.com"]),
        ("order_chart", ["release   ['paid', 'packed']", "'cancel' or a timer at"]),
        ("review_loop", ["published: On queues. [add an example] [shorten it]"]),
        ("order_webhooks", ["paid      duplicate", "shipped: {", "TRACK-1"]),
    ],
)
def test_an_example_runs_as_a_script_on_the_embedded_server(spawn, tmp_path, name, printed):
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    process = spawn(EXAMPLES / f"{name}.py", env={"QUEUETY_REDIS_URL": "embedded"}, **options)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 0
    assert [text for text in printed if text not in output] == []


async def test_a_session_completes_only_on_a_real_approval():
    async with harness(app := agent_session.app):
        machine_id = await agent_session.session.dispatch()
        await app.machine_call(machine_id, "user_message", {"message": "a"})
        with rejected("guard_refused"):
            await app.machine_event(machine_id, "approve", {"approved": "yes"})
        await app.machine_event(machine_id, "reject")
        await app.machine_event(machine_id, "user_message", {"message": "b"})
        await app.machine_wait(machine_id, "awaiting_review")
        done = await app.machine_call(machine_id, "approve", {"approved": True})
        assert (done.status, done.state["plan"]) == ("completed", "Research: b")


async def test_a_stopped_answer_is_kept_as_partial_and_the_chat_goes_on():
    async with harness(app := chat_agent.app):
        chat_id = await chat_agent.chat.dispatch()
        story = await app.machine_event(chat_id, "message", {"text": "A story"})
        await chat_agent.show_answer(story, stop_after=2)
        status = await app.machine_call(chat_id, "message", {"text": "Hi", "role": "tool"})
        asked, stopped, *rest = (each["text"] for each in status.state["history"])
        assert (asked, rest) == ("A story", ["Hi", "You said: Hi"])
        assert stopped.startswith("Once upon")
        chunks = (await app.machine_trace(chat_id)).chunks
        assert "".join(each.text for each in chunks if each.partial).startswith("Once upon ")
        assert "".join(each.text for each in chunks if not each.partial) == "You said: Hi "


@pytest.mark.parametrize(
    ("answer", "result"), [("approve", "sent to a"), ("deny", "not allowed"), (None, "not allowed")]
)
async def test_the_agent_uses_a_tool_only_as_it_was_approved(answer, result):
    async with harness(app := chat_agent.app, deps=chat_agent.StandInModel(0)) as h:
        chat_id = await chat_agent.chat.dispatch()
        asking = await app.machine_call(chat_id, "message", {"text": "Email a"})
        with rejected("visit_required"):
            await app.machine_event(chat_id, "approve")
        if answer:
            forged = {"tool_call": {"to": "b"}}
            await app.machine_event(chat_id, answer, forged, if_visit=asking.visit)
        await h.advance(timedelta(hours=1))
        assert (await data(app, chat_id))["history"][-1]["text"] == f"The tool says: {result}"


async def test_a_review_is_abandoned_after_three_rounds():
    async with harness(app := review_loop.app):
        machine_id = await review_loop.review.dispatch({"topic": "t"})
        for note in "abc":
            status = await app.machine_call(machine_id, "revise", {"note": note})
        assert status.current_state == "abandoned"
        assert status.state["drafts"] == ["On t.", "On t. [a]", "On t. [a] [b]"]


async def test_a_silent_reviewer_is_reminded_once_and_the_review_escalates(capsys):
    async with harness(app := review_loop.app) as h:
        machine_id = await review_loop.review.dispatch({"topic": "t"})
        await h.advance(timedelta(hours=24))
        assert await place(app, machine_id) == ("escalated", "waiting_event")
    assert capsys.readouterr().out.count("Reminder: the draft on t") == 1


async def test_every_order_of_repeated_webhooks_gives_the_same_order(capsys):
    async with harness(app := order_webhooks.app) as h:
        for number, places in enumerate(itertools.permutations(range(4))):
            webhooks = order_webhooks.sample_webhooks(f"o{number}")
            for position in places * 2:
                receipt = await order_webhooks.receive(webhooks[position])
            assert receipt.outcome == "duplicate"
            await h.drain()
            assert await data(app, receipt.machine_id) == {
                "order_id": f"o{number}",
                "total_cents": 4200,
                "amount_cents": 4200,
                "tracking": "TRACK-1",
                "refunds": [{"amount_cents": 500}],
            }
        await h.advance(timedelta(days=30))
        assert len(await app.list_machines(state="closed")) == 24
        assert await undelivered(app) == []
    assert capsys.readouterr().out.count("Receipt sent") == 24


async def test_a_payment_for_an_order_that_never_comes_is_shown_to_operators():
    async with harness(order_webhooks.app) as h:
        await order_webhooks.receive(order_webhooks.sample_webhooks("o")[1])
        await h.advance(timedelta(days=1))
        assert await undelivered(h.app) == [("paid", {"amount_cents": 4200}, "ended")]
