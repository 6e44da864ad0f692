"""The chart in a chaos run: two regions that count, and are put on hold as they do."""

from queuety_async import append

LAPS, HOLDS = 8, 2
SIDES = ("left", "right")


def has_finished(state, payload):
    return len(state[payload["side"]]) == LAPS


def is_over(state):
    return all(len(state[side]) == LAPS for side in SIDES) and state["holds"] == HOLDS


def count_hold(state):
    return {"holds": state["holds"] + 1}


async def lap(state, payload):
    side = payload["side"]
    return {side: append(len(state[side])), "_event": "lapped"}


def relay(app):
    builder = (
        app.machine("relay")
        .max_attempts(1)
        .defer("hold")
        .state("running", parallel=True)
        .on("hold", "held", interrupt=True, update=count_hold)
        .on_done("over")
        .state("resume", parent="running", history="deep")
    )
    for side in SIDES:
        builder = (
            builder.state(side, parent="running")
            .state(f"{side} lap", parent=side)
            .action(lap, {"side": side})
            .on("lapped", f"{side} home", has_finished, guard_payload={"side": side})
            .on("lapped", f"{side} lap")
            .state(f"{side} home", parent=side, final=True)
        )
    return (
        builder.state("held")
        .after(0.005, "resume")
        .state("over")
        .on("hold", None, update=count_hold)
        .always("finished", is_over)
        .state("finished", "completed")
    )


def first_state(ballast):
    return {"left": [], "right": [], "holds": 0, "ballast": ballast}


def last_state(ballast):
    return {side: list(range(LAPS)) for side in SIDES} | {"holds": HOLDS, "ballast": ballast}
