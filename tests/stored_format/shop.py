"""The app whose data is stored. Its handlers' names are part of that data."""

import asyncio

from queuety_async import Queuety, append, when

DATA = {"id": 130775545883395173, "a": [], "b": {}, "c": None, "s": "naïve 状态"}
# Enough for a state to count as large, and to be worth archiving.
NOTES = "x" * 20_000


class Shop:
    """While `writing`, some handlers hang and some fail, which leaves their work unfinished."""

    def __init__(self, url, writing, **options):
        self.app = app = Queuety(url, shards=2, **options)
        self.calls = calls = []

        @app.job(concurrency_group="printer", concurrency_limit=1)
        async def print_label(number: int) -> int:
            await asyncio.sleep(3600 * writing)
            return number

        @app.job(max_attempts=1)
        async def echo(value, fail: bool = False):
            if fail and writing:
                raise ValueError("not yet")
            return value

        @app.job
        async def remind(machine_id: str) -> None:
            calls.append(("remind", machine_id))

        async def quote():
            calls.append(("quote",))
            return 42

        @app.action(backoff=[600])
        async def charge(ctx, state):
            price = await ctx.once("price", quote)
            await ctx.put_artifact("receipt", DATA)
            await ctx.chunk("charging")
            if writing and state.get("trouble") == "hangs":
                await asyncio.sleep(3600)
            if writing and state.get("trouble") == "fails":
                raise ValueError("not yet")
            return {"log": append(price), "_event": "charged"}

        def is_signed(event_payload):
            return event_payload.get("signed")

        async def weigh(item):
            await asyncio.sleep(3600 * (writing and item == 3))
            return {"weight": item * 10}

        async def reserve():
            return {"reserved": True}

        async def unreserve(ctx):
            calls.append(("unreserve", ctx.run_id))

        self.print_label, self.echo = print_label, echo
        self.order = (
            app.machine("order")
            .defer("ship")
            .state("open")
            .on("note", None, append_to="log")
            .on("pay", "charging", when.payload("amount") > 0)
            .after(3600, None, enqueue=remind)
            .after(86_400, "expired")
            .state("charging")
            .action(charge)
            .on("charged", "paid")
            .state("paid")
            .on("ship", "shipped", is_signed)
            .state("shipped", "completed")
            .state("expired", "cancelled")
        )
        self.chart = (
            app.machine("chart")
            .state("active", parallel=True)
            .on("hold", "held", interrupt=True)
            .on_done("over")
            .state("payment", parent="active")
            .state("unpaid", parent="payment")
            .on("pay", "paying")
            .state("paying", parent="payment")
            .action(charge)
            .on("charged", "settled")
            .state("settled", parent="payment", final=True)
            .state("shipping", parent="active")
            .state("waiting", parent="shipping")
            .after(7200, "sent")
            .state("sent", parent="shipping", final=True)
            .state("resume", parent="active", history="deep")
            .state("held")
            .on("release", "resume")
            .state("over", "completed")
        )
        self.delivery = (
            app.workflow("delivery")
            .then(reserve)
            .compensate_with(unreserve)
            .for_each("parcels", weigh, "weights")
            .run_workflow("transit", app.workflow("transit").delay(hours=2))
            .wait_for_approval()
        )
