"""The JSON routes about machines and workflows."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import msgspec

from queuety_async import InvalidValue, NotFound, Outcome, Queuety, Run, lookups
from queuety_async.kernel.runs import sending
from queuety_async.kernel.runtime import plan_of, runtime_of
from queuety_async.model import checks
from queuety_async.model.enums import RunKind
from queuety_async.store.operations.messages import Exists
from queuety_async.web import streams
from queuety_async.web.messages import Endpoint, Reply, Request, Strict, as_json
from queuety_async.web.routing import Routes
from queuety_async.web.runs import KINDS, filters_of
from queuety_async.web.unwanted_signals import why_unwanted

routes = Routes()


class Start(Strict):
    name: str
    state: dict[str, Any] | None = None
    idempotency_key: str | None = None
    # For a run that neither the caller nor its builder gives a key.
    default_key: str | None = None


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


class Control(Strict):
    if_visit: int | None = None


class Rewind(Control, kw_only=True):
    to_step: int | str
    at_event: int | None = None


class Fork(Control):
    at_event: int | None = None


class Deletion(Control):
    cascade: bool = False


class ControlQuery(msgspec.Struct):
    """A DELETE has no body in many clients, so the query can give these too."""

    if_visit: int | None = None
    cascade: bool = False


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


def on_run(
    method: str, suffix: str, *kinds: RunKind | None, table: Routes = routes, base: str = "/api"
) -> Callable[[Endpoint], Endpoint]:
    """Route `{base}/runs/{id}{suffix}`, and the same for each kind. The endpoint gets a `Run`.

    Under a kind's path a run of the other is unknown, since `authorize` may go by the path.
    """

    def add(endpoint: Endpoint) -> Endpoint:
        async def call(kind: RunKind | None, request: Request, run_id: str, **fields: str) -> Any:
            return await endpoint(request, request.app.get_run(run_id, kind=kind), **fields)

        for kind in kinds or (None, *KINDS):
            table.on(method, f"{base}/{kind or 'run'}s/{{run_id}}{suffix}")(partial(call, kind))
        return endpoint

    return add


async def _list(kind: RunKind | None, request: Request) -> Any:
    app, asked = request.app, filters_of(request)
    if kind is None:
        return await app.list_runs(**asked)
    del asked["kind"]
    return await (app.list_machines if kind == "machine" else app.list_workflows)(**asked)


async def _start(kind: str, request: Request) -> Reply:
    asked = request.json(Start)
    builder = lookups.builder(request.app, asked.name, kind)
    plan = plan_of(builder, asked.state, asked.idempotency_key)
    warning = f"Nothing was started: a run of {asked.name!r} already has that key."
    if asked.default_key is not None and not plan.key:
        plan = plan_of(builder, asked.state, asked.default_key)
        warning = "This had already been sent, so nothing more was started."
    run_id, reply = await sending.start(runtime_of(request.app), builder.build(), plan)
    if isinstance(reply, Exists):
        return as_json({"id": run_id, "warning": warning}, 201)
    return as_json({"id": run_id}, 201)


async def _control(call: Callable[..., Awaitable[None]], request: Request, run: Run) -> None:
    asked, in_query = request.json(Control), request.options(ControlQuery)
    await call(run, if_visit=in_query.if_visit if asked.if_visit is None else asked.if_visit)


routes.forward("GET", "/api/machine-counts", Queuety.machine_counts)
routes.forward("GET", "/api/workflow-counts", lookups.workflow_counts)
routes.forward("GET", "/api/undelivered", Queuety.undelivered_events, Paging)
routes.forward("DELETE", "/api/undelivered/{undelivered_id}", Queuety.discard_undelivered)
routes.on("GET", "/api/runs")(partial(_list, None))
for _kind in KINDS:
    routes.on("GET", f"/api/{_kind}s")(partial(_list, _kind))
    routes.on("POST", f"/api/{_kind}s")(partial(_start, _kind))
for _call in (Run.cancel, Run.pause, Run.resume, Run.retry):
    on_run("POST", f"/{_call.__name__}")(partial(_control, _call))


@on_run("DELETE", "")
async def delete(request: Request, run: Run) -> None:
    asked, in_query = request.json(Deletion), request.options(ControlQuery)
    if_visit = in_query.if_visit if asked.if_visit is None else asked.if_visit
    await run.delete(cascade=asked.cascade or in_query.cascade, if_visit=if_visit)


@on_run("POST", "/events", None, "machine")
async def send_event(request: Request, run: Run) -> Any:
    return await run.send(**request.arguments(Event))


@on_run("POST", "/signals", "workflow")
async def send_signal(request: Request, run: Run) -> Any:
    asked = request.json(Signal)
    # One that names no visit is kept for any later wait.
    why = asked.if_visit and await why_unwanted(request.app, run.id, asked.signal, asked.data or {})
    receipt = await run.send(
        asked.signal, asked.data, event_id=asked.event_id, if_visit=asked.if_visit
    )
    if not why or receipt.outcome is Outcome.DUPLICATE:
        return receipt
    warning = f"{asked.signal!r} is stored, but will not be taken: {why}"
    return msgspec.structs.asdict(receipt) | {"warning": warning}


@on_run("POST", "/rewind", "workflow")
async def rewind(request: Request, run: Run) -> None:
    asked = request.json(Rewind)
    await request.app.rewind_workflow(
        run.id, asked.to_step, at_event=asked.at_event, if_visit=asked.if_visit
    )


def _keys(request: Request) -> list[str] | None:
    """Names with commas between them, or a JSON array for any others. `keys=` asks for none."""
    given = request.query.get("keys")
    if given is None:
        return None
    if not given.startswith("["):
        return given.split(",") if given else []
    try:
        return msgspec.json.decode(given, type=list[str])
    except msgspec.DecodeError as error:
        raise InvalidValue(f"keys is not an array of strings: {error}.") from None


@on_run("GET", "", None)
async def status(request: Request, run: Run) -> Any:
    return await run.status(_keys(request))


@on_run("GET", "", *KINDS)
async def status_of_kind(request: Request, run: Run) -> Any:
    return await lookups.status_of_kind(request.app, run)


@on_run("GET", "/children")
async def children(request: Request, run: Run) -> Any:
    return await run.children(**request.arguments(Paging))


@on_run("GET", "/timeline")
async def timeline(request: Request, run: Run) -> Any:
    return await run.timeline(**request.arguments(Reading))


@on_run("GET", "/trace")
async def trace(request: Request, run: Run) -> Any:
    return await run.trace(with_state=request.options(Reading).with_state)


@on_run("GET", "/state")
async def state_at(request: Request, run: Run) -> Any:
    at = request.options(StateAt).at
    return {"at": at, "state": await run.state_at(at)}


@on_run("GET", "/definition")
async def definition(request: Request, run: Run) -> Any:
    return await run.definition()


@on_run("GET", "/artifacts")
async def artifacts(request: Request, run: Run) -> Any:
    return await run.artifacts()


@on_run("GET", "/artifacts/{key:path}")
async def artifact(request: Request, run: Run, key: str) -> Any:
    found = await run.artifact(key)
    if found is None:
        raise NotFound(f"{run.id!r} has no artifact {checks.shown(key)}.")
    return found


@on_run("GET", "/stream")
async def stream(request: Request, run: Run) -> Reply:
    start = streams.resume_point(request.headers, request.query)
    return await streams.open_stream(run, start, request.options(Streaming).detail)


@on_run("POST", "/fork")
async def fork(request: Request, run: Run) -> Reply:
    return as_json({"id": await run.fork(**request.arguments(Fork))}, 201)
