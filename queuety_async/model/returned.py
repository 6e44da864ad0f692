"""The base of what calls return, so that a web route can return it as it is."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict


class Returned(msgspec.Struct, frozen=True):
    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """For `dict(record)`, which is how FastAPI encodes what a route does not annotate."""
        return iter(asdict(self).items())

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: Any) -> Any:
        # Only Pydantic calls this, so it is installed.
        from pydantic_core import core_schema

        fields = core_schema.typed_dict_schema(
            {
                field.name: core_schema.typed_dict_field(handler.generate_schema(field.type))
                for field in msgspec.structs.fields(cls)
            }
        )
        built = core_schema.no_info_after_validator_function(lambda found: cls(**found), fields)
        return core_schema.no_info_wrap_validator_function(
            lambda value, build: value if isinstance(value, cls) else build(value),
            built,
            serialization=core_schema.plain_serializer_function_ser_schema(
                asdict, return_schema=fields
            ),
        )
