"""Checked by strict mypy and pyright, which also fail on an ignore that hides no error."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from typing import assert_type

from queuety_async import Chunk, Context, JobInfo, Queuety, RunStatus, TimelineEvent
from queuety_async.sync import BlockingJobHandle, BlockingRun
from queuety_async.testing import blocking_harness

app = Queuety()
order = app.machine("order").state("open")


@app.job
async def add(a: int, b: int = 0) -> int:
    return a + b


@app.job(queue="mail")
def greet(ctx: Context, *, name: str) -> list[str]:
    return [name, ctx.run_id]


def use() -> None:
    assert_type(add.sync.enqueue(1, b=2), BlockingJobHandle[int])
    assert_type(greet.sync.enqueue(name="Ada").result(timeout=5), list[str])
    assert_type(add.with_options(delay=1).sync.enqueue(1).info(), JobInfo)
    assert_type(add.sync.with_options(delay=1).enqueue_many([{}])[0].result(), int)
    run = app.sync.get_run(order.sync.dispatch({}))
    assert_type(run, BlockingRun)
    assert_type(run.status(keys=["tenant"]), RunStatus)
    assert_type(next(run.watch()), TimelineEvent | Chunk)
    with app.sync.worker(threads=4) as worker, blocking_harness(app) as h:
        assert_type(worker.health().healthy, bool)
        h.drain(raise_errors=True)

    add.sync.enqueue("one")  # type: ignore[arg-type]
    greet.sync.enqueue()  # type: ignore[call-arg]
    order.sync.dispatch({}, idempotency_key=7)  # type: ignore[arg-type]
    run.cancle()  # type: ignore[attr-defined]
