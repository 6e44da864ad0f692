"""An order driven by webhooks that come twice, out of order, and before the order exists.

`send(..., start_with=)` makes the machine for whichever comes first, `event_id` drops repeats,
and `defer` holds each event until the order is ready for it.
"""

import asyncio
import uuid
from dataclasses import dataclass
from datetime import timedelta

from queuety_async import Queuety

app = Queuety()


@dataclass
class Created:
    total_cents: int


@dataclass
class Amount:
    amount_cents: int


@dataclass
class Shipped:
    tracking: str


def covers_total(state, event_payload: Amount):
    return event_payload.amount_cents >= state["total_cents"]


@app.job()
async def send_receipt(order_id: str):
    print(f"Receipt sent for {order_id}.")


def confirm(state, ctx):
    ctx.enqueue(send_receipt, order_id=state["order_id"])
    return "confirmed"


# fmt: off
order = (
    app.machine("order").version("order.v1")
    .defer("refunded")
    .state("awaiting_order").defer("paid", "shipped")
        .on("created", "awaiting_payment", schema=Created)
        .after(timedelta(days=1), "expired")
    .state("awaiting_payment").defer("shipped")
        .on("paid", "confirming", covers_total, schema=Amount)
        .after(timedelta(days=7), "expired")
    .state("confirming").defer("shipped").action(confirm).on("confirmed", "awaiting_shipment")
    .state("awaiting_shipment")
        .on("shipped", "shipped", schema=Shipped)
        .on("refunded", None, schema=Amount, append_to="refunds")
    .state("shipped")
        .on("refunded", None, schema=Amount, append_to="refunds")
        .after(timedelta(days=30), "closed")
    .state("closed", "completed")
    .state("expired", "cancelled")
)
# fmt: on


async def receive(webhook):
    """What an HTTP route calls once it has checked the signature. Raises `EventRejected`."""
    return await order.send(
        webhook["order_id"],
        webhook["type"],
        webhook["data"],
        start_with={"order_id": webhook["order_id"]},
        event_id=webhook["id"],
    )


def sample_webhooks(order_id):
    bodies = {
        "created": {"total_cents": 4200},
        "paid": {"amount_cents": 4200},
        "shipped": {"tracking": "TRACK-1"},
        "refunded": {"amount_cents": 500},
    }
    return [
        {"id": f"evt-{number}", "order_id": order_id, "type": kind, "data": body}
        for number, (kind, body) in enumerate(bodies.items())
    ]


async def main():
    created, paid, shipped, refunded = sample_webhooks(f"order-{uuid.uuid4().hex[:8]}")
    async with app, app.worker():
        for webhook in (shipped, paid, paid, refunded, created, shipped):
            receipt = await receive(webhook)
            print(f"{webhook['type']:<9} {receipt.outcome}")
        status = await app.machine_wait(receipt.machine_id, "shipped", timeout=10)
        print(f"{status.current_state}: {status.state}")


if __name__ == "__main__":
    asyncio.run(main())
