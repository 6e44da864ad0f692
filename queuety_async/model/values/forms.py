"""How the values of one annotation are written and read: by msgspec, or by Pydantic."""

import contextlib
import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from queuety_async.model import codec
from queuety_async.model.errors import DefinitionError
from queuety_async.model.values.inspection import is_model, is_record

_PYDANTIC_MARKS = ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")


class Form(Protocol):
    """`read` raises `msgspec.ValidationError`. Neither it nor `write` checks what is lost."""

    annotation: Any

    def read(self, stored: Any, /) -> Any: ...

    def write(self, value: Any) -> bytes: ...

    def write_with_secrets(self, value: Any) -> bytes:
        """For a value that was validated from text, in which its secrets were already plain."""


class MsgspecForm:
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.read: Callable[[Any], Any]
        self.read = msgspec.json.Decoder(annotation, dec_hook=_read_other).decode

    def write(self, value: Any) -> bytes:
        if is_record(value) and type(value) is self.annotation:
            return _write(value)
        return _write(replace_records(value, written_by_class))

    def write_with_secrets(self, value: Any) -> bytes:
        return self.write(value)


class ArgumentsForm(MsgspecForm):
    """A dict of a function's arguments. Reading it adds the defaults."""

    def __init__(self, forms: Mapping[str, Form], defaults: Mapping[str, Any]) -> None:
        self._forms = forms
        apart = {name: form for name, form in forms.items() if type(form) is not MsgspecForm}
        fields: list[tuple[Any, ...]] = []
        for name, form in forms.items():
            field = (name, msgspec.Raw if name in apart else form.annotation)
            default = msgspec.field(default_factory=lambda name=name: defaults[name])  # type: ignore[misc]
            fields.append((*field, default) if name in defaults else field)
        super().__init__(
            msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        )
        read_struct, to_dict = self.read, msgspec.structs.asdict

        def read(stored: Any) -> dict[str, Any]:
            arguments = to_dict(read_struct(stored))
            for name in apart:
                if type(arguments[name]) is msgspec.Raw:
                    try:
                        arguments[name] = apart[name].read(arguments[name])
                    except msgspec.ValidationError as error:
                        message = str(error).replace("at `$", f"at `$.{name}")
                        raise msgspec.ValidationError(message) from None
            return arguments

        self.read = read

    def write(self, value: Mapping[str, Any]) -> bytes:
        forms = self._forms
        return _write({n: msgspec.Raw(forms.get(n, JSON).write(v)) for n, v in value.items()})


def replace_records(value: Any, write: Callable[[Any], bytes]) -> Any:
    """A copy in which each outermost record is its JSON."""
    if isinstance(value, Mapping):
        return {key: replace_records(item, write) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_records(item, write) for item in value]
    return msgspec.Raw(write(value)) if is_record(value) else value


def own_form(record: Any) -> Form | None:
    """None if its class cannot be read, in which case no handler can ask for it either."""
    kind: Any = type(record)
    return _form_of_class(kind)


@lru_cache(maxsize=1024)
def _form_of_class(kind: type) -> Form | None:
    with contextlib.suppress(DefinitionError):
        return form_of(kind, "a value")
    return None


def written_by_class(record: Any) -> bytes:
    form = own_form(record)
    return form.write(record) if form else _write(record)


def _write_other(value: Any) -> Any:
    form = own_form(value) if is_model(value) else None
    return msgspec.Raw(form.write(value)) if form else codec.as_plain_base(value)


def _read_other(annotation: Any, value: Any) -> Any:
    if annotation is object:
        return value
    if _is_pydantic(annotation):
        return form_of(annotation, "a field").read(_write(value))
    raise TypeError(f"JSON cannot be converted to {annotation!r}")


_write = msgspec.json.Encoder(enc_hook=_write_other).encode


def _is_struct(part: Any) -> bool:
    return isinstance(part, type) and issubclass(part, msgspec.Struct)


def _is_pydantic(part: Any) -> bool:
    package = str(getattr(part, "__module__", "")).partition(".")[0]
    ours = package in ("pydantic", "pydantic_core", "annotated_types")
    return "pydantic" in sys.modules and (ours or any(hasattr(part, m) for m in _PYDANTIC_MARKS))


def _parts(annotation: Any) -> Iterator[Any]:
    """The types and metadata that it is made of, as far as structs and Pydantic's own types."""
    pending, seen = [annotation], set()
    for part in pending:
        if id(part) in seen:
            continue
        seen.add(id(part))
        if origin := typing.get_origin(part):
            pending += origin, *typing.get_args(part)
            continue
        yield part
        if _is_struct(part) or _is_pydantic(part):
            continue
        pending += (
            getattr(part, way) for way in ("__value__", "__supertype__") if hasattr(part, way)
        )
        if isinstance(part, type) and (
            dataclasses.is_dataclass(part) or issubclass(part, dict | tuple)
        ):
            # Whichever library reads the class says so if its annotations do not resolve.
            with contextlib.suppress(NameError):
                pending += typing.get_type_hints(part, include_extras=True).values()


def _make_form(annotation: Any) -> Form:
    parts = list(_parts(annotation))
    # Pydantic cannot read a struct, and msgspec can hand it the models that are beside one.
    if any(map(_is_struct, parts)) or not any(map(_is_pydantic, parts)):
        return MsgspecForm(annotation)
    from queuety_async.model.values.pydantic_form import PydanticForm

    return PydanticForm(annotation)


_cached_form = lru_cache(maxsize=1024)(_make_form)
JSON = MsgspecForm(Any)


def form_of(annotation: Any, what: str) -> Form:
    try:
        with contextlib.suppress(TypeError):  # It may be unhashable.
            return _cached_form(annotation)
        return _make_form(annotation)
    except Exception as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise DefinitionError(
            f"the annotation of {what} cannot be read from JSON: {reason}."
        ) from None
