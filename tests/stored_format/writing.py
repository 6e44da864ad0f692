"""Leave work in every kind of place, and store it as a crash would have left it.

A file's first line has the time and the ids. Each other line is a Redis command.
"""

import json
import tempfile
from pathlib import Path

from tests.stored_format.shop import DATA, NOTES, Shop
from tests.stored_format.snapshot import dump
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

FOLDER = Path(__file__).parent


async def _order(shop, key, **state):
    order = await shop.order.dispatch({"data": DATA, **state}, idempotency_key=key)
    await shop.app.machine_event(order, "note", {"n": 1}, event_id="first note")
    await shop.app.machine_event(order, "ship", {"signed": True})
    if key != "waiting":
        await shop.app.machine_event(order, "pay", {"amount": 5})
    return order


async def _started_work(shop):
    app, echo = shop.app, shop.echo
    ids = {
        "waiting": await _order(shop, "waiting"),
        "finished": await _order(shop, "finished"),
        "running": await _order(shop, "running", trouble="hangs"),
        "retrying": await _order(shop, "retrying", trouble="fails"),
        "fanned out": await shop.delivery.dispatch({"parcels": [1, 2, 3]}),
        "in a child": await shop.delivery.dispatch({"parcels": [1]}),
        "to cancel": await shop.delivery.dispatch({"parcels": [2]}),
        "labels": [job.id for job in await shop.print_label.enqueue_many(_LABELS)],
        "done": (await echo.enqueue(value=DATA)).id,
        "dead": (await echo.enqueue(value=DATA, fail=True)).id,
        "delayed": (await echo.with_options(delay=600, unique="one").enqueue(value=DATA)).id,
    }
    await app.approve_workflow(ids["fanned out"], {"by": "early"})
    return ids


_LABELS = [{"number": number} for number in range(4)]


async def write(path):
    with RedisServer() as server:
        shop = Shop(server.url, writing=True)
        async with shop.app as app, app.worker(lease=1, grace=0) as worker:
            await app.set_budget(group="printer", rate=100)
            ids = await _started_work(shop)
            await worker.until_idle(ignore_older_than=1)
            assert await eventually(lambda: worker.health().running == 3)
            await app.pause_queue()
            ids["queued"] = await _order(shop, "queued")
            for name, events in (("acting chart", ["pay"]), ("held chart", ["pay", "hold"])):
                ids[name] = await shop.chart.dispatch({"data": DATA, "notes": NOTES})
                for event in events:
                    await app.machine_event(ids[name], event)
            ids["pending"] = (await shop.echo.enqueue(value=DATA)).id
            _save(server, path, ids)


async def write_archived(path):
    """Its first line also has the archive's files, and a bundle."""
    with RedisServer() as server, tempfile.TemporaryDirectory() as folder:
        shop = Shop(server.url, writing=True, archive=Path(folder).as_uri(), archive_after=0)

        async def are_archived():
            return (await app.archive_info()).runs == len(ids)

        async with shop.app as app:
            ids = {name: await _order(shop, name, notes=NOTES) for name in ("waiting", "finished")}
            async with app.worker():
                await eventually(are_archived)
            files = {
                str(each.relative_to(folder)): each.read_bytes().decode("latin-1")
                for each in Path(folder).rglob("*")
                if each.is_file()
            }
            bundle = await app.get_run(ids["finished"]).export()
            _save(server, path, ids, files=files, bundle=bundle.decode("latin-1"))


def _save(server, path, ids, **more):
    about = {"written_ms": server.client.time()[0] * 1000, "ids": ids, **more}
    path.write_text("".join(json.dumps(line) + "\n" for line in [about, *dump(server.client)]))
