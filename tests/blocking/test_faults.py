"""Blocking calls while Redis is slow, silent or gone."""

import contextlib
import signal
import threading
import time

import pytest
from anyio.from_thread import start_blocking_portal

from queuety_async import OutcomeUnknown, Queuety, StoreError, StoreUnavailable
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, Sentinels, wait_until, wait_until_caught_up


@pytest.fixture
def server():
    with RedisServer() as own:
        yield own


@pytest.fixture
def proxy(server):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Proxy(server)) as it:
        yield it


@pytest.fixture
def app(proxy):
    made = Queuety(proxy.url, call_timeout=1)
    yield made
    made.sync.close()


@contextlib.contextmanager
def giving_up(error):
    """Without the deadline, a silent connection would be noticed only after six seconds."""
    began = time.monotonic()
    with pytest.raises(error):
        yield
    assert time.monotonic() - began < 4


def warmed(add):
    for _ in range(3):
        add.sync.enqueue(0)
    return 3


def test_a_lost_reply_is_asked_for_again_and_enqueues_once(app, add, proxy):
    before = warmed(add)
    for number in range(5):
        proxy.replies_to_lose = 1
        add.sync.enqueue(number)
    assert (proxy.lost_replies, app.sync.queue_stats().pending) == (5, before + 5)


def test_a_silent_redis_costs_no_more_than_the_call_timeout(app, add, proxy):
    proxy.silent = True
    with giving_up(StoreUnavailable):
        add.sync.enqueue(1)
    proxy.silent = False
    before = warmed(add)
    proxy.silent = True
    with giving_up(OutcomeUnknown):
        add.sync.enqueue(1)
    with giving_up(StoreError):
        app.sync.queue_stats()
    proxy.silent = False
    assert warmed(add) + before == app.sync.queue_stats().pending


def test_calls_go_on_after_redis_has_restarted(app, add, server):
    warmed(add)
    server.kill()
    with giving_up(StoreError):
        add.sync.enqueue(1)
    server.start()
    assert warmed(add) == app.sync.queue_stats().pending


def test_an_interrupted_enqueue_leaves_no_reply_for_the_next_call(app, add, proxy):
    keyed = add.with_options(unique=True).sync
    warmed(add)
    proxy.delay = 0.4
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    interrupt = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            keyed.enqueue(1)
            interrupt.join()
    finally:
        signal.signal(signal.SIGUSR1, before)
    proxy.delay = 0
    assert [keyed.enqueue(n).info().arguments for n in (2, 3)] == [{"a": 2}, {"a": 3}]


def test_enqueues_follow_a_promotion_while_the_old_primary_still_takes_writes():
    with Sentinels() as servers, contextlib.closing(Queuety(servers.url).sync) as app:
        job = app.job(name="add")(lambda a: a)
        before = warmed(job)
        wait_until_caught_up(servers.nodes[1], servers.primary)
        old = servers.replace_primary(kill=False)
        line = app._target._runtime.blocking.line
        wait_until(lambda: not line.shard.transport.connection.is_connected)
        assert old.client.role()[0] == b"master"
        assert before + warmed(job) == app.queue_stats().pending
