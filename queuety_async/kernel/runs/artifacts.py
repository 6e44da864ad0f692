"""Store and read the artifacts of a run."""

from typing import Any

from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks, codec, values
from queuety_async.model.errors import InvalidValue, RunNotFound
from queuety_async.model.records import Artifact, moment
from queuety_async.store.operations import runs


def encode(key: str, content: Any, kind: str, metadata: Any) -> tuple[str, str]:
    """The description and content to store. Any kind but "json" is text."""
    checks.key(key, "an artifact's key")
    if checks.name(kind, "an artifact's kind") != "json" and not isinstance(content, str):
        raise InvalidValue(f"an artifact of kind {kind!r} is text, not {checks.shown(content)}.")
    description = codec.text([kind, values.as_object(metadata, "the artifact's metadata")])
    return description, values.encode(content, f"the artifact {key!r}")


async def put(
    runtime: Runtime, run_id: str, key: str, content: Any, kind: str, metadata: Any
) -> None:
    await _write(runtime, run_id, key, *encode(key, content, kind, metadata))


async def delete(runtime: Runtime, run_id: str, key: str) -> bool:
    return await _write(runtime, run_id, checks.key(key, "an artifact's key"), "", None)


async def _write(
    runtime: Runtime, run_id: str, key: str, description: str, content: str | None
) -> bool:
    shard = runtime.shard_of_run(run_id)
    existed = await runs.write_artifact(shard, run_id, key, description, content)
    if existed is None:
        raise RunNotFound(run_id)
    return existed


async def read(
    runtime: Runtime, run_id: str, only_key: str | None, with_content: bool
) -> list[Artifact]:
    """In order of key."""
    found = await runs.artifacts(runtime.shard_of_run(run_id), run_id, only_key, with_content)
    if found is None:
        raise RunNotFound(run_id)
    artifacts = []
    for each in sorted(found, key=lambda stored: stored.key):
        kind, metadata = codec.decode(each.description)
        times = moment(each.created_ms), moment(each.updated_ms)
        content = codec.decode(each.content)
        artifacts.append(Artifact(run_id, each.key, kind, each.state, metadata, content, *times))
    return artifacts
