"""Choose jobs by handler and error class, and tell a misspelt name from one with no jobs."""

import builtins
from collections.abc import Collection

from queuety_async.kernel.runtime import Runtime
from queuety_async.model import checks
from queuety_async.model.errors import InvalidValue
from queuety_async.store.operations.job_lists import Label

# Any two names that end in "Error" are somewhat alike.
_ALIKE = 0.8


def _refuse_misspelt(what: str, name: str, known: Collection[str], must_be_known: bool) -> None:
    if name in known:
        return
    import difflib

    alike = difflib.get_close_matches(name.rpartition(".")[2], known, 1, _ALIKE)
    if alike := alike or difflib.get_close_matches(name, known, 1, _ALIKE):
        raise InvalidValue(
            f"none of these jobs has the {what} {name!r}. Did you mean {alike[0]!r}?"
        )
    if must_be_known:
        raise InvalidValue(f"the app declares no job {name!r}, and none of these has that handler.")


class JobFilter:
    """Serves one call, and remembers the names that it has been shown."""

    def __init__(
        self,
        runtime: Runtime,
        queue: str | None,
        handler: str | None,
        error_class: str | None = None,
        with_runs: bool = False,
    ) -> None:
        self.runtime = runtime
        self.with_runs = with_runs and handler is None
        self.queue = None if queue is None else checks.name(queue, "the queue")
        self._handler = None if handler is None else checks.name(handler, "handler")
        self._error_class = None if error_class is None else checks.name(error_class, "error_class")
        self._handlers, self._error_classes = set[str](), set[str]()

    @property
    def needs_labels(self) -> bool:
        return bool(self._handler or self._error_class)

    def takes(self, label: Label) -> bool:
        handler, error_class = label.handler, label.error_class
        self._handlers.add(handler)
        self._error_classes.add(error_class)
        return self._handler in (None, handler) and self._error_class in (None, error_class)

    def check_spelling(self) -> None:
        """For when it has been shown every candidate, or has taken one."""
        if self._handler:
            codes = self.runtime.registry.by_label.values()
            declared = {code.name for code in codes if code.kind == "job"}
            _refuse_misspelt("handler", self._handler, {*declared, *self._handlers}, bool(declared))
        if self._error_class and not hasattr(builtins, self._error_class):
            _refuse_misspelt("error class", self._error_class, self._error_classes, False)
