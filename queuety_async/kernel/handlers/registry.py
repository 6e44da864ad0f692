"""The names under which stored work finds the user's code.

Nothing is ever imported by a stored name: a worker runs only what its own app registered.
"""

import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from queuety_async.kernel.handlers.handler import USE_MARK, Code, Handler, Kind, Schema, label
from queuety_async.model import checks
from queuety_async.model.errors import DefinitionError
from queuety_async.model.table import Definition, Transition, read_definition

Registered = TypeVar("Registered", bound=Code)


class Registry:
    def __init__(self) -> None:
        self.by_label: dict[str, Code] = {}
        self._by_source: dict[tuple[Kind, Any], Code] = {}
        self.can_judge = False

    def add(self, code: Registered) -> Registered:
        labels = [label(code.kind, name) for name in (code.name, *code.aliases)]
        for each in labels:
            _check_free(each, code, self.by_label.get(each))
        if earlier := self.by_label.get(code.label):
            for each in [each for each, other in self.by_label.items() if other is earlier]:
                del self.by_label[each]
        self.by_label |= dict.fromkeys(labels, code)
        if code.as_action:
            self.by_label |= {label("action", each): code.as_action for each in labels}
        self._by_source[code.kind, _identity(code.source)] = code
        self.can_judge |= code.kind in ("guard", "update", "schema")
        return code

    def declare(
        self, kind: Kind, source: Any, name: str | None, options: Mapping[str, Any]
    ) -> Code:
        make = Schema if kind == "schema" else Handler
        return self.add(make(kind, name_for(kind, source, name), source, options))

    def use(self, kind: Kind, source: Any, definition: str) -> Code:
        """What a builder was given. Unless it was declared, it serves only its builders' names.

        Another service on the namespace may have other code under the same name.
        """
        code = self._by_source.get((kind, _identity(source)))
        if code is None:
            earlier = self.by_label.get(label(kind, name_for(kind, source, None)))
            code = self.declare(kind, source, None, {})
            code.uses = earlier.uses if earlier else set()
        if code.uses is not None:
            code.uses.add(definition)
        return code

    def handler(self, kind: Kind, source: Any, definition: str) -> Handler:
        found = self.use(kind, source, definition)
        assert isinstance(found, Handler)
        return found

    def find(
        self, kind: Kind, name: str, wanted: type[Registered], definition: str | None = None
    ) -> Registered | None:
        found = self.by_label.get(f"{kind}:{name}")
        return found if isinstance(found, wanted) and found.serves(definition) else None

    def lacks(self, labels: Iterable[str]) -> list[str]:
        def has(code: str, _: str, use: str) -> bool:
            return code in self.by_label and self.by_label[code].serves(use)

        return [each for each in labels if not has(*each.partition(USE_MARK))]


def is_interactive() -> bool:
    """In a notebook or at a prompt, code is declared again whenever its cell is run."""
    return hasattr(sys, "ps1")


def _check_free(wanted: str, code: Code, other: Code | None) -> None:
    if other is None or other.source == code.source:
        return
    is_again = _origin(other.source) == _origin(code.source) and other.name == code.name
    if is_again and is_interactive() and "<locals>" not in _origin(code.source):
        return
    if other.name != code.name:
        raise DefinitionError(
            f"{code.title} and {other.title} both answer to {wanted.partition(':')[2]!r}. An alias "
            "is an earlier name, so nothing else can have it as its name or alias."
        )
    if is_again and "<locals>" in _origin(code.source):
        maker = _origin(code.source).rpartition(".<locals>")[0]
        raise DefinitionError(
            f"two different things are named {code.title}, as {maker} made one each time that it "
            "was called. Stored work finds its code by name, so call it once and keep the result, "
            f"or rename one{_renaming(code.kind)}."
        )
    raise DefinitionError(
        f"two different things are named {code.title}: {_origin(other.source)} and "
        f"{_origin(code.source)}. Stored work finds its code by name, so define each "
        f"once, at the top of a module, and rename one{_renaming(code.kind)}."
    )


def _identity(source: Any) -> Any:
    """A bound method is a new object each time that it is looked up, but an equal one."""
    return source if inspect.ismethod(source) else id(source)


def _renaming(kind: Kind) -> str:
    return "" if kind == "schema" else f" with @app.{kind}(name=...)"


def _origin(source: Any) -> str:
    return f"{source.__module__}.{getattr(source, '__qualname__', type(source).__name__)}"


def name_for(kind: Kind, source: Any, name: str | None) -> str:
    if isinstance(source, str):
        raise DefinitionError(f"give the {kind} itself, not the name {checks.shown(source)}.")
    if inspect.iscoroutine(source):
        source.close()
        raise DefinitionError(f"give the {kind} {source.__name__} itself, without calling it.")
    if name is None:
        name = getattr(source, "__name__", "<lambda>")
        if name == "<lambda>":
            raise DefinitionError(
                f"this {kind} ({checks.shown(source)}) has no name to be stored under. Give a "
                f"class or a function made with `def`, or name it{_renaming(kind)}."
            )
    return checks.name(name, f"the name of a {kind}", DefinitionError)


def code_for_transitions(transitions: Iterable[Transition], definition: str) -> list[str]:
    labels: set[str] = set()
    for each in transitions:
        if each.guard:
            labels.add(label("guard", each.guard, definition))
        if each.update:
            labels.add(label("update", each.update, definition))
        if each.schema:
            labels.add(label("schema", each.schema, definition))
    return sorted(labels)


def code_for_definition(definition: Definition) -> list[str]:
    labels, owner = {label("job", job.handler) for job in definition.jobs}, definition.name
    for state in definition.states:
        labels.update(code_for_transitions(state.transitions, owner))
        if state.action and state.action.handler:
            labels.add(label("action", state.action.handler, owner))
    for step in definition.outline.steps if definition.outline else ():
        labels.update(label("action", name, owner) for name in step.handlers)
        labels.update([label("guard", step.condition, owner)] if step.condition else ())
        labels.update(code_for_definition(read_definition(step.child)) if step.child else ())
    return sorted(labels)
