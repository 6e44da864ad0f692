"""The builder's steps that wait for signals."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

from queuety_async.kernel.builder import overwritable, static_payload
from queuety_async.model import checks, codec
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError
from queuety_async.workflows.run_settings import RunSettings
from queuety_async.workflows.signals import APPROVAL, APPROVED, INPUT, REJECTED
from queuety_async.workflows.step_options import (
    Timeout,
    mode_fields,
    several,
    timeout_fields,
)


class WaitOptions(Timeout, total=False):
    match_payload: Mapping[str, Any] | None
    correlation_key: str | None
    overwrite: str | Iterable[str]


class SignalSteps(RunSettings):
    __slots__ = ()

    def _wait(
        self, names: list[str], match_payload: Any, overwrite: Any, timing: Any, **fields: Any
    ) -> Self:
        awaited = tuple(checks.name(name, "a signal's name", DefinitionError) for name in names)
        if len(set(awaited)) < len(awaited):
            raise DefinitionError(f"a wait lists a signal twice: {checks.listed(awaited)}.")
        pattern = codec.decode(static_payload(match_payload, "match_payload"))
        if not isinstance(pattern, dict):
            raise DefinitionError("match_payload takes a dict.")
        fields |= timeout_fields(*timing)
        fields["overwrite"] = overwritable(overwrite, f"the wait for {checks.listed(awaited)}")
        if fields["overwrite"] and fields["result_key"]:
            raise DefinitionError("overwrite= is for a wait that merges, so give result_key=None.")
        return self._step("signal", awaited=awaited, match_payload=pattern or None, **fields)

    def wait_for_signal(
        self,
        name: str,
        result_key: str | None = None,
        step_name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        *,
        overwrite: str | Iterable[str] = (),
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Take the oldest signal of that name whose data contains `match_payload`, and has the
        same value under `correlation_key` as the state has.

        With no `result_key` the data merges into the state. It may replace what dispatch or a
        step wrote only under the keys in `overwrite`.
        """
        return self.wait_for_signals(
            [name], "all", result_key, step_name, match_payload, correlation_key,
            overwrite=overwrite, timeout=timeout, on_timeout=on_timeout,
        )  # fmt: skip

    def wait_for_signals(
        self,
        names: Iterable[str],
        mode: Literal["all", "any"] = "all",
        result_key: str | None = None,
        name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        *,
        overwrite: str | Iterable[str] = (),
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        awaited, timing = several(names, "wait_for_signals()"), (timeout, on_timeout)
        return self._wait(
            awaited,
            match_payload,
            overwrite,
            timing,
            **fields,
            **mode_fields(mode, None, "all", "any"),
        )

    def wait_for_approval(
        self,
        signal_name: str = APPROVAL,
        result_key: str | None = "approval",
        name: str | None = None,
        **matching_and_timeout: Unpack[WaitOptions],
    ) -> Self:
        return self.wait_for_signal(signal_name, result_key, name, **matching_and_timeout)

    def wait_for_input(
        self,
        signal_name: str = INPUT,
        result_key: str | None = "input",
        name: str | None = None,
        **matching_and_timeout: Unpack[WaitOptions],
    ) -> Self:
        return self.wait_for_signal(signal_name, result_key, name, **matching_and_timeout)

    def wait_for_decision(
        self,
        approve_signal: str = APPROVED,
        reject_signal: str = REJECTED,
        result_key: str | None = "decision",
        name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        *,
        overwrite: str | Iterable[str] = (),
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Stores {outcome, signal, data}. The run goes on whichever the outcome."""
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        awaited, timing = [approve_signal, reject_signal], (timeout, on_timeout)
        return self._wait(
            awaited, match_payload, overwrite, timing, mode="any", decision=True, **fields
        )
