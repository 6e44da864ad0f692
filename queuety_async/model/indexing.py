"""What `index_by` takes: which keys, and which values. `key_index.lua` keeps the index."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from queuety_async.model import codec, limits
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.table import Definition

_INDEXABLE = re.compile(r'".*"|-?\d+|true|false')


def with_index(definition: Definition, keys: Collection[str]) -> Definition:
    """Raises `DefinitionError` if the definition itself would put a list or object in one."""
    title = f"{definition.kind} {definition.name!r}"
    if len(keys) > limits.INDEXED_KEYS:
        raise DefinitionError(f"{title}: index_by() takes at most {limits.INDEXED_KEYS} keys.")
    containers = {each.append_to for state in definition.states for each in state.transitions}
    for step in definition.outline.steps if definition.outline else ():
        under_own_name = step.type == "signal" and not (step.result_key or step.merge)
        containers.update(step.awaited if under_own_name else [step.result_key])
    for key in containers.intersection(keys):
        raise DefinitionError(
            f"{title}: {key!r} is to hold a list or object, so it cannot be indexed."
        )
    return msgspec.structs.replace(definition, index_by=tuple(sorted(keys)))


def is_indexable(json: str) -> bool:
    short = len(json) <= limits.INDEXED_BYTES and len(json.encode()) <= limits.INDEXED_BYTES
    return short and bool(_INDEXABLE.fullmatch(json))


def rule_for(key: str) -> str:
    return (
        f"{codec.quoted(key)} is indexed, so it must be an integer, a boolean or text of at most "
        f"{limits.INDEXED_BYTES} bytes"
    )


def refusal(key: str, json: str, what: str) -> InvalidValue:
    return InvalidValue(f"in {what}, {rule_for(key)}, not {codec.printable(json, 60)}.")


def fits(json: str) -> bool:
    """A run whose key is null, or missing, is just not found by it."""
    return json == "null" or is_indexable(json)


def changed_key(
    keys: Iterable[str], stored: Mapping[str, Any], merged: Mapping[str, Any]
) -> str | None:
    """The first of these keys to which a merge would give another value."""
    changed = (k for k in keys if k in merged and not codec.same_json(stored.get(k), merged[k]))
    return next(changed, None)


def indexed_values(definition: Definition, parts: list[str]) -> dict[str, Any]:
    """`parts` is the JSON of a state, or of as much of it as was read."""
    if not (definition.index_by and parts):
        return {}
    members = codec.decode_members("".join(parts))
    texts = {key: bytes(members[key]).decode() for key in definition.index_by if key in members}
    return {key: codec.decode(json) for key, json in texts.items() if is_indexable(json.strip())}


def as_text(value: object) -> str:
    """What is compared, so that a URL or a command line need not say whether 42 is a number."""
    return value if isinstance(value, str) else codec.text(value)
