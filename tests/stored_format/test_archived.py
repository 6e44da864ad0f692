import json

import pytest

from queuety_async.store.keys import FORMAT
from queuety_async.testing import harness
from tests.stored_format.shop import DATA, NOTES, Shop
from tests.stored_format.test_stored_format import load
from tests.stored_format.writing import FOLDER
from tests.support.servers import RedisServer

SHIPPED = {"data": DATA, "notes": NOTES, "log": [{"n": 1}, 42]}
# Format 1 had no archive and no bundles.
pytestmark = pytest.mark.parametrize(
    "path",
    [FOLDER / f"format-{n}-archived.jsonl" for n in range(2, FORMAT + 1)],
    ids=lambda p: p.stem,
)


def about(path):
    return json.loads(path.read_text().splitlines()[0])


async def test_archived_runs_are_read_and_go_on(path, tmp_path):
    for name, content in about(path)["files"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode("latin-1"))
    with RedisServer() as server:
        ids = load(server, path)
        async with Shop(server.url, writing=False, archive=tmp_path.as_uri()).app as app:
            assert (await app.machine_artifact(ids["finished"], "receipt")).content == DATA
            assert (await app.machine_trace(ids["finished"])).events[-1].state_after == SHIPPED
            assert (await app.archive_info()).runs == 2
            async with app.worker():
                await app.machine_event(ids["waiting"], "pay", {"amount": 5})
                assert (await app.machine_wait(ids["waiting"], timeout=20)).state == SHIPPED


async def test_a_bundle_is_imported_whole(path, server):
    async with harness(Shop(server.url, writing=False).app, url=server.url) as h:
        run = h.app.get_run(await h.app.import_run(about(path)["bundle"].encode("latin-1")))
        assert (await run.status()).state == SHIPPED
        assert (await run.trace()).events[-1].state_after == SHIPPED
