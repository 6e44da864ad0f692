"""A job's function, with the checking of its arguments and result."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from queuety_async.kernel import signatures
from queuety_async.kernel.handlers import Runnable
from queuety_async.model import checks, codec
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.policy import Policy


class JobHandler(Runnable):
    def __init__(self, name: str, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__("job", name, function)
        if isinstance(function, type) or not callable(function):
            raise DefinitionError(f"{self.title} must be a function.")
        self.is_async = signatures.is_async(function)
        self.parameters = dict(inspect.signature(function).parameters)
        self.takes_ctx = self.parameters.pop("ctx", None) is not None
        for each in self.parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise DefinitionError(
                    f"{self.title} has the parameter `{each}`. A job's arguments are stored by "
                    "name, so name each one; a dict or list parameter can hold the rest."
                )
        self._positional = [n for n, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self._arguments_of = f"the arguments of {self.title}"
        self._result_of = f"the result of {self.title}"
        self.set_policy(options)
        self.check_templates(self.policy)

    def check_templates(self, policy: Policy) -> None:
        for key in policy.template_keys():
            if key not in self.parameters:
                raise DefinitionError(
                    f"a concurrency_group of {self.title} names {{{key}}}, which is not one of "
                    f"its parameters.{checks.near_match(key, self.parameters)}"
                )

    # Annotations are read on first use, so that a type may be defined below the job.
    @cached_property
    def _read_struct(self) -> Callable[[Any], Any]:
        fields: list[Any] = []
        for name, each in self.parameters.items():
            field = (
                name,
                signatures.resolve(self.source, each.annotation, f"{name!r} of {self.title}"),
            )
            default = msgspec.field(default_factory=lambda value=each.default: value)  # type: ignore[misc]
            fields.append(field if each.default is each.empty else (*field, default))
        options: dict[str, Any] = {"kw_only": True, "forbid_unknown_fields": True}
        try:
            return codec.decoder(msgspec.defstruct("Arguments", fields, **options))
        except TypeError as error:
            raise DefinitionError(f"JSON cannot hold {self._arguments_of}: {error}") from None

    @cached_property
    def read_result(self) -> Callable[[Any], Any]:
        return signatures.result_reader(self.source, self._result_of)

    def read_arguments(self, stored: Any) -> dict[str, Any]:
        """With defaults, and as their annotated types. Raises `msgspec.ValidationError`."""
        return msgspec.structs.asdict(self._read_struct(stored))

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        if args:
            named = dict(zip(self._positional, args, strict=False))
            if len(named) < len(args) or named.keys() & kwargs.keys():
                raise InvalidValue(
                    f"{self.title} takes {checks.listed(self.parameters) or 'no arguments'}, "
                    "and was given too many, or one of them twice."
                )
            kwargs = named | dict(kwargs)
        return codec.encode_as(kwargs, self._read_struct, self._arguments_of)

    def fingerprint(self, encoded: str) -> str:
        """The same for equal arguments, whatever their order and whether defaults were given."""
        typed = self.read_arguments(encoded)
        telling = {
            name: sorted(value, key=repr) if isinstance(typed[name], set | frozenset) else value
            for name, value in codec.decode(encoded).items()
            if typed[name] != self.parameters[name].default
        }
        return hashlib.sha256(msgspec.json.encode(telling, order="sorted")).hexdigest()[:32]

    def encode_result(self, result: Any) -> str:
        return codec.encode_as(result, self.read_result, self._result_of)
