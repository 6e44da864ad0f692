from queuety_async import RetryAfter


async def test_a_job_under_a_budget_retries_and_returns_its_result(h):
    attempts = []

    @h.app.job(concurrency_group="tenant:{tenant}", concurrency_limit=1)
    async def double(ctx, tenant: str, number: int) -> int:
        attempts.append(ctx.attempt)
        if len(attempts) == 1:
            raise RetryAfter(60, group="tenant:a")
        return number * 2

    handles = await double.enqueue_many([{"tenant": "a", "number": n} for n in range(5)])
    await h.advance(61)
    assert [await handle.result(timeout=0) for handle in handles] == [0, 2, 4, 6, 8]
    assert set(attempts) == {1}
