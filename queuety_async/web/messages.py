"""Requests and replies as the routes see them, whichever framework carries them."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from queuety_async import InvalidValue, Page, Queuety
from queuety_async.model.codec import exact_float

Shape = TypeVar("Shape")


class HttpError(Exception):
    """A refusal by this layer itself. `code` is the reply's `error`."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """The base of bodies, where a misspelt field is an error rather than a default."""


@dataclass
class Request:
    """`path` is decoded and has no prefix. `headers` ignores case."""

    app: Queuety
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes = b""

    def options(self, shape: type[Shape]) -> Shape:
        """Read the query string. An empty value, as a form sends it, counts as left out."""
        given = {name: value for name, value in self.query.items() if value}
        try:
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidValue(f"the query string does not fit: {error}.") from None

    def arguments(self, shape: type[msgspec.Struct]) -> dict[str, Any]:
        """For a call: those in the body of a POST, and otherwise those in the query string."""
        read = self.json if self.method == "POST" else self.options
        return msgspec.structs.asdict(read(shape))

    def json(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.Decoder(shape, float_hook=exact_float).decode(self.body or b"{}")
        except msgspec.ValidationError as error:
            raise InvalidValue(f"the body does not fit: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidValue(f"the body is not JSON: {error}.") from None
        except RecursionError:
            raise InvalidValue("the body is nested too deeply.") from None


@dataclass
class Reply:
    """A generator as the body is a stream of server-sent events."""

    body: bytes | AsyncGenerator[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


Endpoint = Callable[..., Awaitable[Any]]


def as_json(value: Any, status: int = 200) -> Reply:
    return Reply(msgspec.json.encode(value), status, {"content-type": "application/json"})


def to_reply(result: Any) -> Reply:
    """From what an endpoint gave."""
    if isinstance(result, Reply):
        return result
    if isinstance(result, Page):
        return as_json({"items": list(result), "cursor": result.cursor})
    if isinstance(result, list):
        return as_json({"items": result})
    return Reply(status=204) if result is None else as_json(result)


def redirect(location: str) -> Reply:
    return Reply(status=303, headers={"location": location})
