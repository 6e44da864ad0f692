from queuety_async import Permanent, append

HOUR = 3600


async def started(h, builder, state=None):
    """Dispatch, run until nothing is due, and return the id."""
    run = await builder.dispatch(state)
    await h.drain()
    return run


async def settled(h, run):
    await h.drain()
    return await h.app.workflow_status(run)


async def outcome(h, builder, state=None):
    return await settled(h, await builder.dispatch(state))


async def events(app, run, *kinds):
    timeline = await app.workflow_timeline(run, limit=100_000, with_state=False)
    return [each for each in timeline if not kinds or each.event in kinds]


async def steps_done(app, run):
    return [each.step_name for each in await events(app, run, "step_completed")]


async def mark(payload):
    """Appends the step's payload to `trail`."""
    return {"trail": append(payload["as"])}


def marked(builder, *names):
    for name in names:
        builder = builder.then(mark, name, payload={"as": name})
    return builder


async def count(state):
    return {"n": state.get("n", 0) + 1}


async def refuse():
    raise Permanent("no")


async def double(item):
    if item < 0:
        raise Permanent(f"{item} is negative")
    return {"twice": 2 * item}
