"""The form of an annotation that involves Pydantic. Only such an annotation imports this."""

from collections.abc import Iterator
from typing import Any

import msgspec
import pydantic
import pydantic_core

from queuety_async.model import codec
from queuety_async.model.values.inspection import PLAIN, inspect


def _schemas(schema: Any, name: str | None = None) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Each dict in a core schema, with the key that it is under."""
    if isinstance(schema, dict):
        yield name, schema
        is_node = isinstance(schema.get("type"), str)
        for key, inner in schema.items():
            if not (is_node and key in ("metadata", "default")):
                yield from _schemas(inner, key)
    elif isinstance(schema, list | tuple):
        for inner in schema:
            yield from _schemas(inner)


def _is_read_from(key: str | None, name: str | None, field: dict[str, Any]) -> bool:
    alias = field.get("validation_alias", name)
    return alias in (key, [key]) or (isinstance(alias, list) and [key] in alias)


def _revealed(written: Any, held: Any) -> Any:
    """`written` and `held` are one value, dumped as JSON and as Python."""
    if hasattr(held, "get_secret_value"):
        return pydantic_core.to_jsonable_python(held.get_secret_value())
    if isinstance(written, dict) and isinstance(held, dict) and len(written) == len(held):
        return dict(zip(written, map(_revealed, written.values(), held.values()), strict=True))
    if isinstance(written, list) and isinstance(held, list | tuple) and len(written) == len(held):
        return list(map(_revealed, written, held))
    return written


class PydanticForm:
    """Fields are written under their aliases, unless one of those would not be read again."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._adapter = adapter = pydantic.TypeAdapter[Any](annotation)
        if not getattr(adapter, "pydantic_complete", True):
            adapter.rebuild()
        self._dump: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False}
        self._either_way: dict[str, Any] = {}
        for key, node in _schemas(adapter.core_schema):
            agrees = node.get("validate_by_alias") is not False
            if node.get("type") in ("model-field", "dataclass-field", "typed-dict-field"):
                name = node.get("name", key)
                written = node.get("serialization_alias", name)
                agrees = _is_read_from(written, name, node)
                self._dump["by_alias"] &= agrees or written == name
            if not agrees:
                self._either_way = {"by_alias": True, "by_name": True}

    def read(self, stored: Any) -> Any:
        try:
            text = bytes(stored) if type(stored) is msgspec.Raw else stored
            return self._adapter.validate_json(text, **self._either_way)
        except pydantic.ValidationError as error:
            raise msgspec.ValidationError(_described(error)) from None

    def write(self, value: Any) -> bytes:
        # What is plain is not yet validated, and the annotation's serializers do not expect it.
        if inspect(value, "the value", typed=True) == PLAIN:
            return codec.unlimited_text(value).encode()
        return self._encode(self._adapter.dump_python(value, mode="json", **self._dump))

    def write_with_secrets(self, value: Any) -> bytes:
        dumps = (self._adapter.dump_python(value, mode=m, **self._dump) for m in ("json", "python"))
        return self._encode(_revealed(*dumps))

    def _encode(self, dumped: Any) -> bytes:
        # A serializer may have made anything.
        inspect(dumped, "what its serializers wrote")
        return msgspec.json.encode(dumped)


def _described(error: pydantic.ValidationError) -> str:
    """In msgspec's manner, and without the values, which may be secret."""
    return "; ".join(
        f"{each['msg']} - at `$"
        + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in each["loc"])
        + "`"
        for each in error.errors()[:5]
    )
