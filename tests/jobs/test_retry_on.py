import pytest

from queuety_async import DefinitionError, Permanent, RetryAfter


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ConnectionResetError(), 3),
        (KeyError("k"), 1),
        (ExceptionGroup("both", [ConnectionError(), KeyError("k")]), 1),
    ],
)
async def test_only_the_named_errors_are_retried(h, declare, error, attempts):
    seen = []

    async def body(ctx, values):
        seen.append((ctx.is_last_attempt, ctx.enqueued_at))
        raise error

    began = h.now
    await declare(h.app, body, retry_on=(ConnectionError,), max_attempts=3, backoff=60)("one")
    await h.advance(600)
    assert [last for last, _ in seen] == [False, False, True][:attempts]
    (enqueued_at,) = {moment for _, moment in seen}
    assert abs((enqueued_at - began).total_seconds()) < 30


async def test_an_error_that_is_not_retried_keeps_its_class_and_a_pause_is_no_error(h):
    @h.app.job(retry_on=ConnectionError)
    async def charge():
        raise errors.pop()

    errors, job = [KeyError("card"), RetryAfter(60)], await charge.enqueue()
    await h.advance(61)
    info = await job.info()
    assert (info.status, info.attempts, info.error["class"]) == ("buried", 1, "KeyError")


@pytest.mark.parametrize("wrong", ["KeyError", [KeyError()], Permanent, int])
async def test_retry_on_is_checked_where_it_is_declared(app, wrong):
    with pytest.raises(DefinitionError, match="retry_on of job 'work'"):
        app.job(name="work", retry_on=wrong)(lambda: None)
    with pytest.raises(DefinitionError, match="where the handler is declared"):
        app.job(name="work")(lambda: None).with_options(retry_on=KeyError)
