"""Listings find runs by indexed keys, parent, key and time, and say what a filter has wrong."""

import asyncio
import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest

from queuety_async import REMOVE, DefinitionError, InvalidValue, MigrationError, Queuety, append
from queuety_async.kernel.runs import finding
from queuety_async.testing import harness
from tests.runs.conftest import declare

ACME = {"tenant": "acme"}


def orders(app, *keys):
    builder = app.machine("order").state("unpaid").on("pay", "paid").on("stay", None)
    builder = builder.on("move", None, overwrite=["tenant"])
    builder = builder.state("paid").on("ship", "done").state("done", "completed")
    return builder.index_by(*keys) if keys else builder


async def found(app, limit=50, **filters):
    """The ids on all the pages, of which only the last may be short."""
    page = await app.list_runs(limit=limit, **filters)
    ids = [row.id for row in page]
    while page.cursor:
        assert len(page) == limit
        page = await app.list_runs(limit=limit, cursor=page.cursor, **filters)
        ids += [row.id for row in page]
    return ids


@pytest.fixture
def members(server, namespace):
    """What the index holds for indexed keys."""
    client = server.client
    return lambda: {
        member
        for key in client.keys(f"{namespace}:*:index")
        for member in client.zrangebylex(key, "[=", "(>")
    }


async def test_both_kinds_are_found_by_an_indexed_key(h, paper, kind):
    indexed = paper.index_by("tenant").index_by("text")
    mine = await indexed.dispatch(ACME | {"secret": 1})
    await indexed.dispatch({"tenant": "other"})
    await paper.dispatch(ACME)
    assert await found(h.app, where={"text": "drafted"}) == []
    await h.drain()
    own_listing = h.app.list_machines if kind == "machine" else h.app.list_workflows
    status = await h.app.get_run(mine).status(keys=[])
    for listing in (h.app.list_runs, own_listing):
        (row,) = await listing(where=ACME | {"text": "drafted"}, state="review")
        assert (row.id, row.parent_id, row.entered_at) == (mine, None, status.entered_at)
        assert row.indexed == status.indexed == ACME | {"text": "drafted"}
    assert status.state == {}
    assert await found(h.app, where=ACME, state="draft") == []


@pytest.mark.parametrize("shards", [1, 3])
async def test_a_large_tenant_is_paged_in_order_by_state_and_leaves_nothing(
    server, namespace, members, shards
):
    async with Queuety(server.url, namespace=namespace, shards=shards) as app:
        order = orders(app, "tenant", "n")
        states = [{"tenant": "acme" if n % 4 else "other", "n": n % 7} for n in range(400)]
        state_of = dict(
            zip(await asyncio.gather(*map(order.dispatch, states)), states, strict=True)
        )
        paid = list(state_of)[::3]
        await asyncio.gather(*(app.machine_event(each, "pay") for each in paid))
        everything = await found(app, 1000)
        acme = [each for each in everything if state_of[each]["tenant"] == "acme"]
        assert await found(app, 7, where=ACME) == acme
        assert await found(app, 7, where=ACME, state="paid") == [i for i in acme if i in paid]
        both = [each for each in acme if state_of[each]["n"] == 3]
        assert await found(app, 7, where=ACME | {"n": 3}) == both
        await app.pause_machine(acme[0])
        assert await found(app, where=ACME, status="paused") == acme[:1]
        await asyncio.gather(*map(app.delete_machine, everything))
        assert members() == set()


async def test_a_page_reads_only_its_own_runs(app, monkeypatch):
    order = orders(app, "tenant")
    rare = await order.dispatch(ACME)
    await asyncio.gather(*(order.dispatch(ACME) for _ in range(200)))
    late = await order.dispatch(ACME)
    others = await asyncio.gather(*(order.dispatch({"tenant": "other"}) for _ in range(200)))
    await asyncio.gather(*(app.machine_event(each, "pay") for each in (rare, late, *others)))
    read, read_rows = [], finding.read_rows
    monkeypatch.setattr(
        finding, "read_rows", lambda at, ids: read.extend(ids) or read_rows(at, ids)
    )
    assert await found(app, where=ACME, state="paid") == read == [late, rare]


async def test_a_transition_leaves_the_index_of_a_rare_value_and_the_counts_alone(
    app, members, server, namespace
):
    run_id = await orders(app, "tenant").dispatch(ACME)
    before = members()
    await app.machine_event(run_id, "pay")
    assert members() == before
    assert len(before) == 1
    assert [server.client.hlen(key) for key in server.client.keys(f"{namespace}:*:counts")] == [1]


@pytest.mark.parametrize(
    "value", ["", 'a"\\\n\x00é🙂', "x" * 254, 0, -(2**70), True, False, uuid.UUID(int=5)]
)
async def test_every_indexable_value_is_found_and_no_other(app, value):
    order = orders(app, "tenant")
    for other in (1, "a", None):
        await order.dispatch({"tenant": other})
    run_id = await order.dispatch({"tenant": value})
    assert await found(app, where={"tenant": value}) == [run_id]


async def test_values_are_compared_as_text(app):
    run_id = await orders(app, "n", "vip").dispatch({"n": 42, "vip": True})
    assert await found(app, where={"n": "42", "vip": "true"}) == [run_id]


async def test_the_index_follows_a_fork_and_migrations(app, members):
    plain, indexed = orders(app), orders(app, "tenant")
    run_id = await plain.dispatch(ACME)
    assert await found(app, where=ACME) == []
    await app.migrate_machine(run_id, indexed)
    assert await found(app, where=ACME) == [run_id]
    before = int((await app.get_run(run_id).status()).cursor)
    await app.machine_event(run_id, "move", {"tenant": "new"})
    copy = await app.get_run(run_id).fork(at_event=before)
    assert await found(app, where=ACME) == [copy]
    assert await found(app, where={"tenant": "new"}) == [run_id]
    await app.migrate_machine(run_id, indexed, transform=lambda state: {"tenant": "newer"})
    assert await found(app, where={"tenant": "newer"}) == [run_id]
    with pytest.raises(MigrationError, match='"tenant" is indexed'):
        await app.migrate_machine(run_id, indexed, transform=lambda state: {"tenant": [1]})
    await app.migrate_machines(plain)
    assert members() == set()


async def test_the_index_follows_a_rewind_a_removal_and_an_expiry(h, members):
    async def first():
        return {"stage": "one"}

    async def second():
        return {"stage": "two", "tenant": REMOVE}

    flow = h.app.workflow("flow").index_by("stage", "tenant").keep_for(60).then(first, "first")
    run_id = await flow.then(second).wait_for_signal("go").dispatch(ACME)
    await h.drain()
    assert await found(h.app, where={"stage": "two"}) == [run_id]
    assert await found(h.app, where=ACME) == []
    await h.app.rewind_workflow(run_id, "first")
    assert await found(h.app, where=ACME | {"stage": "one"}) == [run_id]
    assert await found(h.app, where={"stage": "two"}) == []
    await h.app.signal(run_id, "go")
    await h.drain()
    await h.advance(61)
    assert members() == set()


async def test_a_prefix_is_found_behind_newer_runs(app, monkeypatch):
    monkeypatch.setattr(finding, "_SIFTED_FIRST", 4)
    order, wanted = orders(app), []
    for key in [*(f"old-{n}" for n in range(9)), *(f"new-{n}" for n in range(40)), "old-9"]:
        run_id = await order.dispatch(idempotency_key=key)
        wanted[:0] = [run_id] * key.startswith("old")
    for limit in (1, 3, 50):
        assert await found(app, limit, key_prefix="old") == wanted


@pytest.mark.parametrize("most_unordered", [10_000, 2])
async def test_runs_are_found_by_key_and_parent(server, namespace, monkeypatch, most_unordered):
    monkeypatch.setattr(finding, "_MOST_CHILDREN", most_unordered)
    monkeypatch.setattr(finding, "_MOST_PREFIXED", most_unordered)
    monkeypatch.setattr(finding, "_SIFTED_FIRST", 1)
    async with harness(Queuety(shards=2), url=server.url, namespace=namespace) as h:
        app, order = h.app, orders(h.app, "tenant")

        async def begin(ctx):
            for tenant in ("acme", "other", "acme"):
                ctx.start(order, {"tenant": tenant})

        keys = ["a*[1", "a*[2", "ab", "b"]
        keyed = [await order.dispatch(ACME, idempotency_key=key) for key in keys]
        twin = await declare(app, "workflow").dispatch(idempotency_key="b")
        parent = await app.machine("batch").state("open").action(begin).dispatch()
        await h.drain()
        assert await found(app, 1, key="b") == [twin, keyed[3]]
        assert await found(app, key="b", name="order") == [keyed[3]]
        assert await found(app, key="b", state="paid") == []
        assert await found(app, 1, key_prefix="a*[") == keyed[1::-1]
        assert await found(app, 2, key_prefix="a", name="order", where=ACME) == keyed[2::-1]
        children = await app.get_run(parent).children()
        assert sorted(row.indexed["tenant"] for row in children) == ["acme", "acme", "other"]
        assert sorted(await found(app, 2, parent=parent)) == sorted(row.id for row in children)
        await app.delete_machine(parent)
        assert len(await found(app, parent=parent, where=ACME)) == 2


async def test_runs_are_found_by_time(h):
    order, ids = orders(h.app, "tenant"), []
    for _ in range(3):
        ids.insert(0, await order.dispatch(ACME))
        await h.advance(3600)
    await h.app.machine_event(ids[2], "pay")
    await h.app.machine_event(ids[1], "stay")
    middle = (await h.app.get_run(ids[1]).status()).started_at.astimezone(
        timezone(timedelta(hours=9))
    )
    for more in ({}, {"where": ACME}):
        assert await found(h.app, 1, created_after=middle, **more) == ids[:2]
        assert await found(h.app, 1, created_before=middle, **more) == ids[2:]
        assert await found(h.app, entered_before=middle + timedelta(seconds=1), **more) == [ids[1]]
        assert await found(h.app, created_before=datetime.max.replace(tzinfo=UTC), **more) == ids
        assert await found(h.app, created_before=datetime.min.replace(tzinfo=UTC), **more) == []


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"where": {"tenat": "a"}}, "'tenat', which no machine or workflow indexes. Did you mean"),
        ({"where": ACME, "name": "paper"}, r"Add \.index_by\('tenant'\)"),
        ({"where": ACME | {"text": "a"}}, "indexes all of 'tenant', 'text'"),
        ({"where": {"tenant": 1.5}}, '"tenant" is indexed, so it must be an integer.* not 1.5'),
        ({"where": {"tenant": None}}, "not null"),
        ({"where": {"tenant": ["a"]}}, "must be an integer"),
        ({"where": {"tenant": "é" * 128}}, "at most 256 bytes"),
        ({"where": "tenant=acme"}, "where takes a dict"),
        ({"state": "unpayed"}, "state or step 'unpayed'. Did you mean 'unpaid'"),
        ({"state": "unpaid", "name": "paper"}, "There are: 'draft', 'review'"),
        ({"created_after": datetime.fromisoformat("2027-01-01")}, "created_after .* no time zone"),
        ({"entered_before": 5}, "entered_before must be a datetime"),
        ({"parent": "order-1"}, "parent must be the id of a run"),
        ({"key_prefix": ""}, "key_prefix must be a non-empty string"),
    ],
)
async def test_a_bad_filter_names_its_cause(app, server, namespace, filters, cause):
    await orders(app, "tenant").dispatch(ACME)
    await declare(app, "workflow").dispatch()
    await app.machine("note").index_by("text").state("open").dispatch()
    async with Queuety(server.url, namespace=namespace) as without_code:
        with pytest.raises(InvalidValue, match=cause):
            await without_code.list_runs(**filters)


async def test_a_filter_is_good_before_the_first_run_and_after_the_last(app, server, namespace):
    order = orders(app, "tenant")
    assert await found(app, where=ACME, state="paid") == []
    await app.delete_machine(await order.dispatch())
    async with Queuety(server.url, namespace=namespace) as without_code:
        assert await found(without_code, where=ACME, state="paid") == []
    with pytest.raises(TypeError, match="Did you mean 'where'"):
        await app.list_machines(were=ACME)


@pytest.mark.parametrize("bad", [1.0, {"id": 1}, "x" * 255, append(1)])
async def test_a_value_that_cannot_be_indexed_is_not_stored(h, kind, bad):
    async def write():
        return {"tenant": bad}

    machine = kind == "machine"
    builder = (
        h.app.machine("m").state("s").action(write) if machine else h.app.workflow("w").then(write)
    )
    builder = builder.index_by("tenant")
    with pytest.raises(InvalidValue, match="tenant"):
        await builder.dispatch({"tenant": bad})
    run = h.app.get_run(await builder.dispatch(ACME))
    await h.drain()
    status = await run.status()
    assert (status.status, status.indexed) == ("failed", ACME)
    assert '"tenant" is indexed' in status.error_message


async def test_a_definition_cannot_index_what_could_never_be_found(app):
    for make, cause in (
        (lambda: app.machine("m").index_by(), "one or more keys"),
        (lambda: app.machine("m").index_by("_x"), "are not state"),
        (lambda: orders(app, *"abcdefghijklmnopq"), "at most 16"),
        (lambda: app.machine("m").index_by("a").state("s").on("e", None, append_to="a"), "a list"),
        (lambda: app.workflow("w").index_by("go").wait_for_signal("go"), "list or object"),
    ):
        with pytest.raises(DefinitionError, match=cause):
            make().build()


async def test_erasing_a_family_empties_the_index(h, members):
    async def begin(ctx):
        ctx.start(orders(h.app, "tenant"), ACME, key="child")

    parent = await h.app.machine("batch").index_by("tenant").state("s").action(begin).dispatch(ACME)
    await h.drain()
    assert len(await found(h.app, where=ACME)) == 2
    assert await found(h.app, parent=parent) == await found(h.app, key="child") != []
    await h.app.get_run(parent).delete(cascade=True)
    assert members() == set()
