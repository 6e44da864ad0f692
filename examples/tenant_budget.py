"""Many tenants share one tokens-per-minute budget, and a flood from one delays no other.

Each call is charged an estimate, and settles for what it really used.
"""

import asyncio
import time

from queuety_async import Context, Queuety

app = Queuety()

TOKENS_A_MINUTE = 600_000
LONGEST_ANSWER = 400
SMALL_TENANTS = [f"shop-{number}" for number in range(1, 9)]


def estimate(prompt: str) -> int:
    return len(prompt) // 4 + LONGEST_ANSWER


async def call_model(prompt: str) -> int:
    """Stands in for a provider. Returns the tokens that it would bill."""
    await asyncio.sleep(0.02)
    return len(prompt) // 4 + LONGEST_ANSWER // 2


@app.job(concurrency_group=["tenant:{tenant}", "tokens"], cost_units=estimate)
async def summarise(ctx: Context, tenant: str, prompt: str) -> int:
    used = await call_model(prompt)
    ctx.settle(used)
    return used


async def submit(tenant: str, count: int) -> None:
    began = time.monotonic()
    prompt = "Summarise this review. " * 10
    jobs = await summarise.enqueue_many([{"tenant": tenant, "prompt": prompt}] * count)
    tokens = sum([await job.result(timeout=60) for job in jobs])
    print(f"{tenant:<9}{count:>3} jobs {tokens:>7,} tokens in {time.monotonic() - began:.1f} s")


async def main() -> None:
    async with app, app.worker():
        await app.set_budget(group="tokens", rate=TOKENS_A_MINUTE, per=60, burst=2_000)
        await app.set_budget(group="tenant:*", concurrency=2)
        await asyncio.gather(submit("flood", 60), *(submit(each, 3) for each in SMALL_TENANTS))


if __name__ == "__main__":
    asyncio.run(main())
