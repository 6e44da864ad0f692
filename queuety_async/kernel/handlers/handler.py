"""The user's actions, guards and schemas: how each is built, configured and given arguments."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeAlias

import msgspec

from queuety_async.kernel.handlers import signatures
from queuety_async.model import checks, codec, values
from queuety_async.model.errors import DefinitionError, InvalidValue, Permanent
from queuety_async.model.policy import Policy, check_resources, to_policy

Kind: TypeAlias = Literal["action", "guard", "update", "schema", "job"]

# No name can hold it.
USE_MARK = "\x1f"
MACHINE_PARAMETERS = ("state", "event", "event_payload", "payload", "ctx")
_PARAMETERS = (*MACHINE_PARAMETERS, "item", "index", "aggregate")
_METHODS = {"action": "handle", "guard": "allows", "update": "handle"}


class Mismatch(InvalidValue):
    """Stored or sent data does not fit the type that a handler's parameter is annotated with."""

    def __init__(self, message: str, parameter: str) -> None:
        super().__init__(message)
        self.parameter = parameter


def label(kind: Kind, name: str, use: str | None = None) -> str:
    """Names code that work needs. A `use` is the name of a definition, or a job's argument."""
    return f"{kind}:{name}" if use is None else f"{kind}:{name}{USE_MARK}{use}"


def shown_labels(labels: Iterable[str]) -> list[str]:
    parts = [each.partition(USE_MARK) for each in labels]
    shown = (
        f"{code} with the argument {use!r}" if use and code.startswith("job:") else code
        for code, _, use in parts
    )
    return list(dict.fromkeys(shown))


def _error_classes(given: Any, owner: str) -> tuple[type[BaseException], ...]:
    classes = given if isinstance(given, list | tuple) else [given or BaseException]
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise DefinitionError(
                f"retry_on of {owner} takes classes of exception, not {checks.shown(each)}."
            )
        if issubclass(each, Permanent):
            raise DefinitionError(f"retry_on of {owner} has {each.__name__}, which never retries.")
    return tuple(classes)


def _names(given: Any, owner: str) -> tuple[str, ...]:
    names = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(checks.name(each, f"an alias of {owner}", DefinitionError) for each in names)


class Code:
    """Something registered under a name. `source` is the user's own class or function.

    It serves only these `uses` (see `label`), or all if that is None.
    """

    aliases: tuple[str, ...] = ()
    # What runs a job in a fan-out. Its names are the job's labels.
    as_action: "Code | None" = None

    def __init__(self, kind: Kind, name: str, source: Any) -> None:
        self.kind = kind
        self.name = name
        self.source = source
        self.uses: set[str] | None = None
        self.label = label(kind, name)
        self.title = f"{kind} {name!r}"

    def serves(self, use: str | None) -> bool:
        return not use or self.uses is None or use in self.uses


class Runnable(Code):
    """Code that a worker runs under a policy."""

    is_async: bool
    takes_ctx: bool

    def set_policy(self, options: Mapping[str, Any]) -> None:
        options = dict(options)
        self.retry_on = _error_classes(options.pop("retry_on", None), self.title)
        self.aliases = _names(options.pop("aliases", None), self.title)
        if self.name in self.aliases:
            raise DefinitionError(f"{self.title} has its own name among its aliases.")
        self.policy: Policy = to_policy(options, self.title)
        check_resources(self.policy, self.title)
        cost = self.policy.cost
        self.cost_function = signatures.by_name(cost) if callable(cost) else None

    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.source
        return function


class Handler(Runnable):
    """An action, step, guard or update: a function, or a class that is built for each call."""

    def __init__(self, kind: Kind, name: str, source: Any, options: Mapping[str, Any]) -> None:
        super().__init__(kind, name, source)
        self._method = _METHODS[kind]
        self._is_class = isinstance(source, type)
        self._callable: Any = getattr(source, self._method, None if self._is_class else source)
        if not callable(self._callable):
            raise DefinitionError(
                f"{self.title} must be a function, or a class with a `{self._method}` method."
            )
        self.is_async = signatures.is_async(self._callable)
        self._parameters = self._read_parameters()
        self.takes = tuple(self._parameters)
        self.takes_ctx = "ctx" in self.takes
        self.set_policy({**self._declared_config(), **options})
        resources = self.policy.template_keys() or self.cost_function
        self.reads_payload = bool("event_payload" in self.takes or self.cost_function)
        self.reads_state = bool("state" in self.takes or resources)

    def _read_parameters(self) -> dict[str, Any]:
        parameters = list(inspect.signature(self._callable).parameters.values())
        if self._is_class:
            self._check_constructor()
            if inspect.isfunction(inspect.getattr_static(self.source, self._method)):
                parameters = parameters[1:]
        taken: dict[str, Any] = {}
        for each in parameters:
            if each.kind is each.VAR_KEYWORD:
                taken = dict.fromkeys(MACHINE_PARAMETERS, each.empty) | taken
            elif each.name in _PARAMETERS and each.kind is not each.POSITIONAL_ONLY:
                taken[each.name] = each.annotation
            elif each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
                raise DefinitionError(
                    f"{self.title} has the parameter {each.name!r}. Handlers get arguments by "
                    f"name, from {checks.listed(MACHINE_PARAMETERS)}."
                    f"{checks.near_match(each.name, _PARAMETERS)}"
                )
        return taken

    def _check_constructor(self) -> None:
        try:
            inspect.signature(self.source).bind()
        except TypeError as error:
            raise DefinitionError(
                f"{self.title} is built with no arguments, but its constructor is {error}. "
                "Get clients and settings from ctx.deps."
            ) from None

    def _declared_config(self) -> Mapping[str, Any]:
        if not hasattr(self.source, "config"):
            return {}
        config = (self.source() if self._is_class else self.source).config()
        if not isinstance(config, Mapping):
            raise DefinitionError(
                f"config() of {self.title} must return a dict, not {checks.shown(config)}."
            )
        return config

    def allow_only(self, parameters: Collection[str], where: str) -> None:
        for name in self.takes:
            if name not in parameters:
                raise DefinitionError(f"{self.title} takes {name!r}, which {where} does not give.")

    @cached_property
    def _forms(self) -> dict[str, values.Form]:
        # Read on first use, so that a type may be defined below the handler.
        forms = {}
        for name in self._parameters.keys() & {"state", "event_payload", "payload", "item"}:
            what = f"{name!r} of {self.title}"
            annotation = signatures.resolve(self._callable, self._parameters[name], what)
            if not signatures.is_plain(annotation):
                forms[name] = values.form_of(annotation, what)
        return forms

    def function(self) -> Callable[..., Any]:
        found: Callable[..., Any] = (
            getattr(self.source(), self._method) if self._is_class else self._callable
        )
        return found

    def arguments(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the offered values that it takes, as their annotated types, without `ctx`."""
        chosen = {name: offered[name] for name in self.takes if name != "ctx"}
        for name, form in self._forms.items():
            try:
                chosen[name] = form.read(codec.unlimited_text(chosen[name]))
            except msgspec.ValidationError as error:
                wanted = getattr(form.annotation, "__name__", form.annotation)
                message = f"{name} does not fit {wanted}, which {self.title} takes: {error}"
                raise Mismatch(message, name) from None
        return chosen


class Schema(Code):
    def __init__(self, kind: Kind, name: str, source: Any, options: Mapping[str, Any]) -> None:
        super().__init__(kind, name, source)
        markers = ("__struct_fields__", "__dataclass_fields__", "__total__", "model_fields")
        if not isinstance(source, type) or not any(hasattr(source, mark) for mark in markers):
            raise DefinitionError(
                f"schema= takes a struct, dataclass, TypedDict or Pydantic model class, "
                f"not {checks.shown(source)}."
            )

    @cached_property
    def form(self) -> values.Form:
        return values.form_of(self.source, self.title)
