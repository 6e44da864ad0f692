import pytest

from queuety_async import DefinitionError


async def test_work_that_was_queued_under_an_earlier_name_runs(app, other_app):
    @app.job
    async def mail(to: str) -> str: ...

    async def plan(): ...

    @other_app.job(aliases=["mail"])
    async def send_email(to: str) -> str:
        return to

    @other_app.action(aliases=["plan"])
    async def make_plan():
        return {"planned": True}

    job, run_id = await mail.enqueue("ada"), await app.workflow("trip").then(plan).dispatch()
    assert await other_app.missing_handlers() == []
    async with other_app.worker():
        assert await job.result(10) == "ada"
        assert (await app.workflow_wait(run_id, timeout=10)).state == {"planned": True}


@pytest.mark.parametrize("kind", ["job", "action"])
@pytest.mark.parametrize(
    "second",
    [{"name": "b", "aliases": ["a"]}, {"name": "b", "aliases": ["old"]}, {"name": "old"}],
)
async def test_a_name_belongs_to_one_handler(app, kind, second):
    declare = getattr(app, kind)
    declare(name="a", aliases=["old"])(lambda: None)
    with pytest.raises(DefinitionError, match=f"and {kind} 'a' both answer to"):
        declare(**second)(lambda: None)
    with pytest.raises(DefinitionError, match="its own name"):
        declare(name="c", aliases=["c"])(lambda: None)
