import asyncio


async def test_a_listing_has_a_machine_that_changes_state_meanwhile(app):
    flip = app.machine("flip").state("a").on("flip", "b").state("b").on("flip", "a")
    machine_id = await flip.dispatch()

    async def keep_flipping():
        for _ in range(300):
            await app.machine_event(machine_id, "flip")

    flipping = asyncio.create_task(keep_flipping())
    listings = []
    while not flipping.done():
        for filters in ({}, {"status": "waiting_event"}):
            listings.append([row.id for row in await app.list_machines(**filters)])
    await flipping
    assert listings
    assert all(listing == [machine_id] for listing in listings)
