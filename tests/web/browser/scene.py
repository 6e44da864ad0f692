"""A namespace in the middle of an incident, with something on every page."""

import asyncio
import contextlib

from queuety_async import Permanent, when
from tests.jobs.support import counted
from tests.support.waiting import eventually

LONG = "reconcile_the_ledgers_of_every_subsidiary_" * 4


def twelve_states(app):
    names = ["cart", "checkout", "paying", "paid", "picking", "packing", "labelled", "shipped"]
    names += ["delivered", "rated"]
    builder = app.machine("order").version("v3").index_by("tenant")
    for name, following in zip(names, [*names[1:], "closed"], strict=True):
        builder = builder.state(name).on(f"to_{following}", following)
        builder = builder.after(86_400, "expired") if name == "paying" else builder
    return builder.state("closed", "completed").state("expired", "cancelled")


def order_chart(app):
    async def pack(ctx):
        await ctx.chunk("Two boxes")
        await asyncio.Event().wait()

    @app.job
    async def release_bench(): ...

    return (
        app.machine("shop")
        .state("active", parallel=True)
            .on("cancel", "cancelled").on("hold", "on_hold").on_done("completed")
        .state("payment", parent="active")
        .state("unpaid", parent="payment").on("pay", "paid").at("pay_by", "cancelled")
        .state("paid", parent="payment", final=True)
        .state("shipping", parent="active")
        .state("waiting", parent="shipping").always("packing", when.in_state("paid"))
        .state("packing", parent="shipping")
            .action(pack).on("packed", "shipped").on_exit(release_bench)
        .state("shipped", parent="shipping", final=True)
        .state("resume", parent="active", history="deep")
        .state("on_hold").on("release", "resume")
        .state("completed", "completed").state("cancelled", "cancelled")
    )  # fmt: skip


def saga(app, may_release=None):
    async def book(state):
        return {"seat": "12A"}

    async def release(state):
        if may_release:
            await may_release.wait()

    async def charge(state):
        raise Permanent("the card was declined")

    async def confirm(state): ...

    builder = app.workflow("trip").compensate_on_failure().then(book, "book")
    return builder.compensate_with(release).then(charge, "charge").then(confirm, "confirm")


async def at(run, state):
    """The status, once the run waits in that state or step."""

    async def resting():
        status = await run.status()
        return status.current_state == state and status.waiting_for and status

    return await eventually(resting)


@contextlib.asynccontextmanager
async def incident(app):
    """Yields the path of each page, while a worker runs."""
    never = asyncio.Event()

    @app.job(concurrency_group="tenant:{tenant}")
    async def export(tenant: str):
        await never.wait()

    @app.job(name=LONG, queue=LONG[:90])
    async def reconcile(note: str):
        raise Permanent("the ledger is locked " + "x" * 300)

    async def render(item, ctx):
        ctx.log.warning("font_missing", page=item)
        await ctx.chunk(f"Page {item}")
        if item >= 7:
            await never.wait()

    await app.set_budget(group="tenant:*", concurrency=2)
    await app.set_budget(group=LONG, rate=10)
    await export.enqueue_many([{"tenant": "acme"}] * 12)
    dead = [await reconcile.enqueue(note=LONG) for _ in range(3)]
    order = app.get_run(
        await app.register(twelve_states(app)).dispatch({"tenant": "acme"}, idempotency_key="o-17")
    )
    await order.send("to_checkout")
    await order.send("to_paying")
    odd = app.machine(LONG).index_by("tenant").defer("late").state(LONG).state("b").on("late", "b")
    stray = app.get_run(await odd.dispatch({"tenant": LONG}, idempotency_key="o-" + LONG))
    await stray.send("late", {"note": LONG})
    await stray.cancel()
    chart = app.get_run(await order_chart(app).dispatch({"pay_by": "2999-01-01T00:00:00Z"}))
    for event in ("hold", "release", "pay"):
        await chart.send(event)
    book = app.workflow("book").for_each("pages", render, concurrency=2).wait_for_approval()
    book_id, trip_id = await book.dispatch({"pages": [*range(400)]}), await saga(app).dispatch()
    async with app.worker(grace=0):
        await asyncio.gather(counted(app, "parked", 10), counted(app, "dead", 3, LONG[:90]))
        await app.workflow_wait(trip_id, timeout=20)

        async def has_seven():
            return (await app.get_run(book_id).status([])).branches_done == 7

        await eventually(has_seven)
        yield {
            "overview": "",
            "machines": "machines",
            "workflows": "workflows",
            "order": f"machines/{order.id}",
            "long names": f"machines/{stray.id}",
            "fan-out": f"workflows/{book_id}",
            "chart": f"machines/{chart.id}",
            "saga": f"workflows/{trip_id}",
            "finder": "find?q=o-",
            "jobs": "jobs?status=parked",
            "running": "jobs?status=processing",
            "job": f"jobs/{dead[0].id}",
            "budgets": "budgets",
            "dead letters": "dead-letters",
            "undelivered": "undelivered",
            "not found": "machines/none",
        }
