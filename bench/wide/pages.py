"""The debugger's pages in an incident: many runs, dead letters, and work that budgets hold up."""

from functools import partial

from bench.load import expect, in_flight, median_ms, until
from bench.wide.app import app, conversation, doomed, doubling, for_tenant, noop
from bench.wide.interfaces import dashboard, read
from bench.wide.stage import no_worker, worker

TENANTS = 1000


async def _queue_has(place, count):
    return getattr(await app.queue_stats(), place) == count


async def _fill(runs):
    """Returns the id of a workflow with a wide fan-out."""
    keyed, tenth = conversation.index_by("tenant"), runs // 10

    def start(number):
        state = {"tenant": f"t{number % TENANTS}"}
        return keyed.dispatch(state, idempotency_key=f"order-{number:06}")

    await in_flight(start, range(runs), 500)
    await app.set_budget(group="tenant:*", rate=1, per=86_400)
    await doomed.enqueue_many([{"number": n} for n in range(tenth)])
    await for_tenant.enqueue_many([{"tenant": n % (tenth // 10)} for n in range(tenth)])
    await noop.with_options(delay=60 * 86_400).enqueue(number=0)
    wide = await doubling.dispatch({"items": [*range(tenth // 2)]})
    async with worker():
        await until(partial(_queue_has, "dead", tenth), 0.1)
        await until(partial(_queue_has, "parked", tenth - tenth // 10), 0.1)
        expect("the fan-out", (await app.workflow_wait(wide)).status, "completed")
    return wide


async def pages(run):
    """The debugger among 100,000 keyed runs, 10,000 dead letters and 9,000 parked jobs."""
    runs = run.size(100_000, least=1000)
    async with no_worker():
        wide = await _fill(runs)
        paths = {
            "Overview": "/",
            "Machines": "/machines",
            "Machines of one tenant": "/machines?where.tenant=t7",
            "A machine": f"/machines/{(await app.list_machines(1))[0].id}",
            "A workflow with 5,000 branches": f"/workflows/{wide}",
            "Find a key": "/find?q=order-000123",
            "Find an indexed value": "/find?q=t7",
            "Find a prefix of 1,000 keys": "/find?q=order-000",
            "Find a prefix of the oldest 10,000 keys": "/find?q=order-00",
            "Find a prefix of all keys": "/find?q=order",
            "Budgets": "/budgets",
            "Parked at one budget": "/jobs?status=parked&budget=group:tenant:7",
            "Delayed, behind every run's timer": "/jobs?status=delayed",
            "Dead letters, grouped": "/dead-letters",
        }
        async with dashboard() as http:
            for name, path in paths.items():
                run.record("pages", name, {"ms": await median_ms(partial(read, http.get, path))})
