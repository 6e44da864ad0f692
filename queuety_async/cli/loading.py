"""Find the user's app from `module:attribute`."""

import importlib
import sys
from pathlib import Path

from queuety_async.app import Queuety
from queuety_async.model import checks
from queuety_async.model.errors import ConfigurationError


def load_app(target: str) -> Queuety:
    """An error inside the user's module is not caught: its traceback is the best message."""
    module_name, _, attribute = target.partition(":")
    if not attribute or not all(part.isidentifier() for part in module_name.split(".")):
        raise ConfigurationError(
            f"{target!r} is not of the form module:attribute. For `app` in myapp/tasks.py, "
            "write myapp.tasks:app."
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        advice = " Leave out `.py`." if module_name.endswith(".py") else ""
        raise ConfigurationError(
            f"there is no module {module_name!r} in {Path.cwd()} or among the installed packages."
            f"{advice}"
        ) from None
    app = getattr(module, attribute, None)
    if not isinstance(app, Queuety):
        apps = [name for name, value in vars(module).items() if isinstance(value, Queuety)]
        found = "nothing" if app is None else checks.shown(app)
        advice = f" Try {module_name}:{apps[0]}." if apps else ""
        raise ConfigurationError(f"{target} must be a Queuety app, and is {found}.{advice}")
    return app
