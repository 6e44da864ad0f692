"""What the commands share: the options that choose an app, and running one inside it."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import click

from queuety_async.app import Queuety, reconfigure
from queuety_async.cli import output
from queuety_async.cli.exits import reported
from queuety_async.cli.inputs import DURATION
from queuety_async.cli.loading import load_app
from queuety_async.cli.logs import configure_logging, route_structlog
from queuety_async.cli.targets import resolve
from queuety_async.model.errors import ConfigurationError
from queuety_async.store.connection.environment import data_folder
from queuety_async.store.connection.urls import locate
from queuety_async.store.keys import check_namespace

Function = TypeVar("Function", bound=Callable[..., Any])

CONTEXT_SETTINGS = {"show_default": True, "help_option_names": ["-h", "--help"]}
_CALL_TIMEOUT_SECONDS = 10

timeout_option = click.option("--timeout", type=DURATION, help="How long to wait. Default: ever.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """One decorator that stands for these, as if each were written above the next."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value is not None and value is not False:
        context.meta[str(option.name)] = value


def given(name: str) -> Any:
    """The value of a common option, which may stand before or after the command's name."""
    return click.get_current_context().meta.get(name)


_common = functools.partial(click.option, expose_value=False, callback=_remember)
common_options = stacked(
    _common("--url", help="The Redis. Default: the app's, else $QUEUETY_REDIS_URL."),
    _common("--namespace", help="Default: the app's, else $QUEUETY_NAMESPACE, else queuety."),
    _common("--app", "-A", metavar="MODULE:APP", help="Your app. Default: $QUEUETY_APP."),
    _common("--json", output.JSON_OPTION, is_flag=True, help="Print JSON."),
)


def app_target() -> str | None:
    return given("app") or os.environ.get("QUEUETY_APP") or None


def point_at_options(app: Queuety, url: str | None, namespace: str | None) -> Queuety:
    """Let --url and --namespace override what the user's code says."""
    if url is not None:
        locate(url)
        reconfigure(app, lambda: locate(url))
    if namespace is not None:
        reconfigure(app, namespace=check_namespace(namespace))
    return app


def chosen_app(needs_code: bool = False) -> Queuety:
    url, namespace = given("url"), given("namespace")
    if target := app_target():
        # What the module prints must not end up in a command's JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return point_at_options(load_app(target), url, namespace)
    if needs_code:
        raise click.UsageError("this needs your code: add --app MODULE:APP, or set $QUEUETY_APP.")
    if locate(url).is_default and not (data := data_folder()).exists():
        # A new, empty server would answer that nothing is there.
        raise ConfigurationError(
            f"no Redis is named, and {data.absolute()} holds no embedded server's data. "
            "Give --url or --app, or set $QUEUETY_REDIS_URL."
        )
    if namespace is None:
        namespace = os.environ.get("QUEUETY_NAMESPACE", "queuety")
    # Whether eviction is acceptable is for the user's app to say; `doctor` reports it.
    return Queuety(
        url, namespace=namespace, call_timeout=_CALL_TIMEOUT_SECONDS, allow_eviction=True
    )


def run_in(app: Queuety, body: Callable[[Queuety], Coroutine[Any, Any, Any]]) -> Any:
    async def entered() -> Any:
        async with app:
            return await body(app)

    configure_logging("warning", "text")
    reconfigure(app, creates_on_entry=False)
    return asyncio.run(entered())


def plain_command(function: Callable[..., None]) -> Callable[..., None]:
    """Add the common options, and turn the library's errors into messages and exit codes."""

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        route_structlog("warning")
        with reported():
            function(**arguments)

    return common_options(run)


def app_command(
    function: Callable[..., Coroutine[Any, Any, None]], needs_code: bool = False
) -> Callable[..., None]:
    """Run `async def command(app, **arguments)` inside the chosen app.

    The argument `run` is typed as an id or a key, and arrives as a `Run`.
    """

    async def with_run_found(arguments: dict[str, Any], app: Queuety) -> None:
        if "run" in arguments:
            arguments["run"] = await resolve(app, arguments["run"])
        await function(app, **arguments)

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        run_in(chosen_app(needs_code), functools.partial(with_run_found, arguments))

    return plain_command(run)


def code_command(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """The same, for a command that cannot work without --app."""
    return app_command(function, needs_code=True)
