"""Checked by strict mypy, which also fails on an ignore that hides no error."""

from typing import Any, assert_type

from queuety_async import Context, JobHandle, Queuety

app = Queuety()


@app.job
async def add(a: int, b: int = 0) -> int:
    return a + b


@app.job(queue="mail", max_attempts=5)
async def greet(ctx: Context, *, name: str) -> list[str]:
    return [name, ctx.run_id]


@app.job(priority="low")
def describe(value: Any) -> str:
    return str(value)


@app.job
def attempt(ctx: Context) -> int:
    return ctx.attempt


async def use(ctx: Context) -> None:
    assert_type(await add.enqueue(1, b=2), JobHandle[int])
    assert_type(await (await greet.enqueue(name="Ada")).result(), list[str])
    assert_type(await describe.with_options(delay=1).enqueue(1), JobHandle[str])
    assert_type(await attempt.enqueue_many([{}]), list[JobHandle[int]])

    assert_type(await add(1, 2), int)
    assert_type(await greet(ctx, name="Ada"), list[str])
    assert_type(describe(1), str)
    assert_type(attempt(ctx), int)

    await add.enqueue("one")  # type: ignore[arg-type]
    await greet.enqueue()  # type: ignore[call-arg]
    await describe.enqueue()  # type: ignore[call-arg]
    await add.with_options(delay=1).enqueue(1, c=2)  # type: ignore[call-arg]
    await add("one")  # type: ignore[arg-type]
    add.with_options(max_attempts="many")  # type: ignore[arg-type]


class Mailer:
    sender: str


@app.job
async def sign(ctx: Context[Mailer], text: str) -> str:
    assert_type(ctx.deps, Mailer)
    return text + ctx.deps.sender


async def use_typed_deps() -> None:
    assert_type(await (await sign.enqueue("Yours, ")).result(), str)
