"""A subscription's order as a statechart.

Payment and shipping move on their own, one `cancel` and one `hold` cover both, and a release goes
back to where each was. The renewal comes on its date, however long a hold lasted.
"""

import asyncio
from datetime import UTC, datetime, timedelta

from queuety_async import Queuety, when

app = Queuety()
PERIOD, TIME_TO_PAY = timedelta(days=30), timedelta(days=7)


@app.job()
async def release_bench(machine_id: str):
    print(f"The packing bench of {machine_id} is free.")


async def pack(state):
    return {"parcels": state["parcels"] + 1, "_event": "packed"}


def renew(state, ctx):
    renews_at = datetime.fromisoformat(state["renews_at"]) + PERIOD
    return {"renews_at": renews_at, "pay_by": ctx.now + TIME_TO_PAY, "_event": "renewed"}


# fmt: off
order = (
    app.machine("order")
    .state("active", parallel=True)
        .on("cancel", "cancelled").on("hold", "on_hold").on_done("delivered")
    .state("payment", parent="active")
    .state("unpaid", parent="payment").on("pay", "paid").at("pay_by", "cancelled")
    .state("paid", parent="payment", final=True)
    .state("shipping", parent="active")
    .state("waiting", parent="shipping").always("packing", when.in_state("paid"))
    .state("packing", parent="shipping").action(pack).on("packed", "packed").on_exit(release_bench)
    .state("packed", parent="shipping").on("collected", "shipped")
    .state("shipped", parent="shipping", final=True)
    .state("resume", parent="active", history="deep")
    .state("on_hold").on("release", "resume").on("cancel", "cancelled")
    .state("delivered").at("renews_at", "renewing").on("cancel", "cancelled")
    .state("renewing").action(renew).on("renewed", "active")
    .state("cancelled", "cancelled")
)
# fmt: on


def first_state(now):
    return {"parcels": 0, "pay_by": now + TIME_TO_PAY, "renews_at": now + PERIOD}


async def main():
    async with app, app.worker():
        run = app.get_run(await order.dispatch(first_state(datetime.now(UTC))))
        for event in ("pay", "hold", "release", "collected"):
            status = await run.call(event)
            print(f"{event:10}{status.active_states}")
        print("It waits for", " or ".join(wait.text for wait in status.waiting_for))


if __name__ == "__main__":
    asyncio.run(main())
