"""Errors are told apart in the same way on whichever redis-py is installed."""

import anyio
import pytest
from redis import exceptions

from queuety_async.store.connection.connection import ShardConnection
from queuety_async.store.connection.errors import error_code
from queuety_async.store.connection.server import ask, closing
from queuety_async.store.connection.urls import locate


async def test_each_reply_keeps_its_code_and_has_its_class(server):
    replies = {
        "ERR WAIT cannot be used here": exceptions.ResponseError,
        "MISCONF the disk failed": exceptions.ResponseError,
        "OOM full": exceptions.OutOfMemoryError,
        "TRYAGAIN later": exceptions.TryAgainError,
        "ASK 1 :7000": exceptions.AskError,
        "MOVED 1 127.0.0.1:7000": exceptions.MovedError,
        "NOAUTH expired": exceptions.AuthenticationError,
    }
    async with closing(locate(server.url).connect()) as connection:
        for reply, kind in replies.items():
            with pytest.raises(kind) as caught:
                await ask(connection, "EVAL", "return {err = ARGV[1]}", 0, reply)
            assert error_code(caught.value) == reply.split()[0]
        # The last error closed it, and only `Server` may open another.
        with pytest.raises(exceptions.ConnectionError, match="was closed") as caught:
            await ask(connection, "PING")
        assert error_code(caught.value) is None


async def test_an_exchange_raises_them_alike_and_outlives_only_a_refusal(lone_server):
    connection = ShardConnection(locate(lone_server.url))
    await connection.connect()
    with pytest.raises(exceptions.OutOfMemoryError) as caught:
        await connection.ask("EVAL", "return {err = 'OOM full'}", 0)
    assert error_code(caught.value) == "OOM"
    assert await connection.ask("ECHO", "x" * 1_000_000) == b"x" * 1_000_000
    with pytest.raises(exceptions.AuthenticationError):
        await connection.ask("EVAL", "return {err = 'NOAUTH expired'}", 0)
    assert not connection.is_connected
    await connection.close()


async def test_a_cancelled_exchange_leaves_no_reply_for_the_next(lone_server):
    connection = ShardConnection(locate(lone_server.url))
    await connection.connect()
    with anyio.move_on_after(0):
        await connection.ask("ECHO", "first")
    await connection.connect()
    assert await connection.ask("ECHO", "second") == b"second"
    await connection.close()
