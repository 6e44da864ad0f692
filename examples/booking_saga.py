"""A booking saga: charge, then book a flight and a hotel, and undo it all if a step fails.

The bank, the airline and the hotel are stand-ins that keep their books in memory.
"""

import asyncio

from queuety_async import Permanent, Queuety

app = Queuety()
books: dict[str, str] = {}


def record(ctx, entry):
    """A handler may run twice, so a real service gets this key and ignores a repeat."""
    books.setdefault(ctx.idempotency_key, entry)
    return ctx.idempotency_key


async def charge(ctx, state):
    return {"charge_id": record(ctx, f"charged {state['price']} for {state['city']}")}


async def refund(ctx, state):
    if ctx.attempt == 1:
        raise ConnectionError("the bank did not answer")  # A compensation is retried, too.
    record(ctx, f"refunded {state['price']} for {state['city']}")


async def book_flight(ctx, state):
    return {"flight_id": record(ctx, f"booked a flight to {state['city']}")}


async def cancel_flight(ctx, state):
    record(ctx, f"cancelled the flight to {state['city']}")


async def book_hotel(ctx, state):
    if state["city"] == "Venice":
        raise Permanent("no rooms are left in Venice")
    return {"hotel_id": record(ctx, f"booked a hotel in {state['city']}")}


# fmt: off
booking = (
    app.workflow("booking")
    .then(charge, "charge").compensate_with(refund)
    .then(book_flight, "flight").compensate_with(cancel_flight)
    .then(book_hotel, "hotel")
    .compensate_on_failure()
    .must_complete_within(minutes=10)
)
# fmt: on


async def main():
    async with app, app.worker():
        for city in ("Lisbon", "Venice"):
            trip = await booking.dispatch({"city": city, "price": 480})
            done = await app.workflow_wait(trip, timeout=30)
            print(f"{city}: {done.status}", *filter(None, [done.error_message]), sep=", ")
    for entry in books.values():
        print(f"books: {entry}")


if __name__ == "__main__":
    asyncio.run(main())
