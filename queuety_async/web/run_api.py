"""The JSON routes about machines and workflows."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import msgspec

from queuety_async import InvalidValue, NotFound, Page
from queuety_async.model import checks
from queuety_async.web import streams
from queuety_async.web.messages import Endpoint, Reply, Request, Strict, as_json
from queuety_async.web.routing import Routes
from queuety_async.web.runs import KINDS, Kind, Listing, Run, list_runs, run_of_kind

routes = Routes()


class Start(Strict):
    name: str
    state: dict[str, Any] | None = None
    idempotency_key: str | None = None


class Event(Strict):
    event: str
    payload: dict[str, Any] | None = None
    event_id: str | None = None
    if_visit: int | None = None


class Signal(Strict):
    signal: str
    data: dict[str, Any] | None = None
    event_id: str | None = None
    if_visit: int | None = None


class Rewind(Strict):
    to_step: int | str


class Fork(Strict):
    at_event: int | None = None


class Reading(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(le=10_000)] = 100
    offset: int = 0
    with_state: bool = False


class StateAt(msgspec.Struct):
    at: int


class Streaming(msgspec.Struct):
    detail: streams.Detail = "names"


class Paging(msgspec.Struct):
    limit: int = 50
    cursor: str | None = None


def paged(page: Page[Any]) -> dict[str, Any]:
    return {"items": list(page), "cursor": page.cursor}


def on_run(
    method: str, suffix: str, *kinds: Kind, table: Routes = routes, base: str = "/api"
) -> Callable[[Endpoint], Endpoint]:
    """Route `{base}/machines/{id}{suffix}` and the same for workflows. The endpoint gets a Run."""

    def add(endpoint: Endpoint) -> Endpoint:
        async def call(kind: str, request: Request, run_id: str, **fields: str) -> Any:
            return await endpoint(request, await run_of_kind(request.app, kind, run_id), **fields)

        for kind in kinds or KINDS:
            table.on(method, f"{base}/{kind}s/{{run_id}}{suffix}")(partial(call, kind))
        return endpoint

    return add


async def _list(kind: str, request: Request) -> Any:
    return paged(await list_runs(request.app, kind, request.options(Listing)))


async def _start(kind: str, request: Request) -> Reply:
    asked = request.json(Start)
    known = {n: b for n, b in request.app.registered.items() if b.build().kind == kind}
    if asked.name not in known:
        raise NotFound(
            f"no {kind} is registered as {checks.shown(asked.name)}; app.register(builder) makes "
            f"one startable.{checks.near_match(asked.name[:200], known)}"
        )
    run_id = await known[asked.name].dispatch(asked.state, idempotency_key=asked.idempotency_key)
    return as_json({"id": run_id}, 201)


async def _control(verb: str, request: Request, run: Run) -> None:
    request.json(Strict)
    await run.control(verb)


for _kind in KINDS:
    routes.on("GET", f"/api/{_kind}s")(partial(_list, _kind))
    routes.on("POST", f"/api/{_kind}s")(partial(_start, _kind))
for _verb in ("cancel", "pause", "resume", "retry"):
    on_run("POST", f"/{_verb}")(partial(_control, _verb))
on_run("DELETE", "")(partial(_control, "delete"))


@routes.on("GET", "/api/machine-counts")
async def machine_counts(request: Request) -> Any:
    return {"items": await request.app.machine_counts()}


@routes.on("GET", "/api/workflow-counts")
async def workflow_counts(request: Request) -> Any:
    counts = await request.app.workflow_counts()
    rows = ((name, *pair) for name, sizes in counts.items() for pair in sizes.items())
    return {"items": [dict(zip(("name", "status", "count"), row, strict=True)) for row in rows]}


@on_run("POST", "/events", "machine")
async def send_event(request: Request, run: Run) -> Any:
    asked = request.json(Event)
    return await request.app.machine_event(
        run.id, asked.event, asked.payload, event_id=asked.event_id, if_visit=asked.if_visit
    )


@on_run("POST", "/signals", "workflow")
async def send_signal(request: Request, run: Run) -> Any:
    asked = request.json(Signal)
    return await request.app.signal(
        run.id, asked.signal, asked.data, event_id=asked.event_id, if_visit=asked.if_visit
    )


@on_run("POST", "/rewind", "workflow")
async def rewind(request: Request, run: Run) -> None:
    await request.app.rewind_workflow(run.id, request.json(Rewind).to_step)


@on_run("GET", "")
async def status(request: Request, run: Run) -> Any:
    return await run.status()


@on_run("GET", "/timeline")
async def timeline(request: Request, run: Run) -> Any:
    asked = request.options(Reading)
    events = await run.read("timeline", asked.limit, asked.offset, with_state=asked.with_state)
    return {"items": events}


@on_run("GET", "/trace")
async def trace(request: Request, run: Run) -> Any:
    return await run.read("trace", with_state=request.options(Reading).with_state)


@on_run("GET", "/state")
async def state_at(request: Request, run: Run) -> Any:
    at = request.options(StateAt).at
    last = int((await run.status()).cursor)
    if not 1 <= at <= last:
        raise NotFound(f"this {run.kind} has no event {at}; its ids run from 1 to {last}.")
    return {"at": at, "state": await request.app.machine_state_at(run.id, at)}


@on_run("GET", "/definition")
async def definition(request: Request, run: Run) -> Any:
    return await run.read("definition")


@on_run("GET", "/artifacts")
async def artifacts(request: Request, run: Run) -> Any:
    return {"items": await run.read("artifacts")}


@on_run("GET", "/artifacts/{key:path}")
async def artifact(request: Request, run: Run, key: str) -> Any:
    found = await run.read("artifact", key)
    if found is None:
        raise NotFound(f"this {run.kind} has no artifact {checks.shown(key)}.")
    return found


@on_run("GET", "/stream")
async def stream(request: Request, run: Run) -> Reply:
    after = streams.resume_point(request.headers, request.query)
    return await streams.open_stream(run, after, request.options(Streaming).detail)


@on_run("POST", "/fork")
async def fork(request: Request, run: Run) -> Reply:
    at_event = request.json(Fork).at_event
    if at_event is not None and run.kind == "workflow":
        raise InvalidValue("a workflow forks as it is now; rewind the copy to go back.")
    place = () if at_event is None else (at_event,)
    return as_json({"id": await run.control("fork", *place)}, 201)


@routes.on("GET", "/api/undelivered")
async def undelivered(request: Request) -> Any:
    asked = request.options(Paging)
    return paged(await request.app.undelivered_events(asked.limit, cursor=asked.cursor))


@routes.on("DELETE", "/api/undelivered/{undelivered_id}")
async def discard_undelivered(request: Request, undelivered_id: str) -> Any:
    return await request.app.discard_undelivered(undelivered_id)
