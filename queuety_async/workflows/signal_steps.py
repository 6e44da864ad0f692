"""The builder's steps that wait for signals."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

from queuety_async.kernel.builder import merge_fields, state_key, static_payload
from queuety_async.model import checks, codec
from queuety_async.model.errors import DefinitionError
from queuety_async.workflows.run_settings import RunSettings
from queuety_async.workflows.signals import APPROVAL, APPROVED, INPUT, REJECTED
from queuety_async.workflows.step_options import Timeout, mode_fields, several, timeout_fields


class WaitOptions(Timeout, total=False):
    merge: bool | str | Iterable[str]
    overwrite: str | Iterable[str]
    require_visit: bool


class MatchingWaitOptions(WaitOptions, total=False):
    match_payload: Mapping[str, Any] | None
    correlation_key: str | None


class SignalSteps(RunSettings):
    __slots__ = ()

    def _wait(
        self, names: list[str], match_payload: Any, options: WaitOptions, **fields: Any
    ) -> Self:
        checks.options(options, WaitOptions, "a wait for signals")
        awaited = tuple(checks.name(name, "a signal's name", DefinitionError) for name in names)
        if len(set(awaited)) < len(awaited):
            raise DefinitionError(f"a wait lists a signal twice: {checks.listed(awaited)}.")
        pattern = codec.decode(static_payload(match_payload, "match_payload"))
        if not isinstance(pattern, dict):
            raise DefinitionError("match_payload takes a dict.")
        fields |= timeout_fields(options)
        wait = f"the wait for {checks.listed(awaited)}"
        merging = merge_fields(options.get("merge", False), options.get("overwrite", ()), wait)
        if not fields["result_key"]:
            fields |= merging
            for name in () if merging["merge"] else awaited:
                state_key(name, "the key for a signal's data")
        elif merging["merge"]:
            raise DefinitionError(
                "merge= and overwrite= are for a wait that merges, so give result_key=None."
            )
        fields["require_visit"] = bool(options.get("require_visit"))
        return self._step("signal", awaited=awaited, match_payload=pattern or None, **fields)

    def wait_for_signal(
        self,
        name: str,
        result_key: str | None = None,
        step_name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        **options: Unpack[WaitOptions],
    ) -> Self:
        """Take the oldest signal of that name whose data contains `match_payload`, and has the
        same value under `correlation_key` as the state has.

        The data goes under `result_key`, or else under the signal's name, unless `merge` or
        `overwrite` names keys to take from it.
        """
        return self.wait_for_signals(
            [name], "all", result_key, step_name, match_payload, correlation_key, **options
        )

    def wait_for_signals(
        self,
        names: Iterable[str],
        mode: Literal["all", "any"] = "all",
        result_key: str | None = None,
        name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        **options: Unpack[WaitOptions],
    ) -> Self:
        """Wait for all of these signals, or for any one."""
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        fields |= mode_fields(mode, None, "all", "any")
        return self._wait(several(names, "wait_for_signals()"), match_payload, options, **fields)

    def wait_for_approval(
        self,
        signal_name: str = APPROVAL,
        result_key: str | None = "approval",
        name: str | None = None,
        **options: Unpack[MatchingWaitOptions],
    ) -> Self:
        """Wait for `approve_workflow`."""
        return self.wait_for_signal(signal_name, result_key, name, **options)

    def wait_for_input(
        self,
        signal_name: str = INPUT,
        result_key: str | None = "input",
        name: str | None = None,
        **options: Unpack[MatchingWaitOptions],
    ) -> Self:
        """Wait for `submit_workflow_input`."""
        return self.wait_for_signal(signal_name, result_key, name, **options)

    def wait_for_decision(
        self,
        approve_signal: str = APPROVED,
        reject_signal: str = REJECTED,
        result_key: str | None = "decision",
        name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        **options: Unpack[WaitOptions],
    ) -> Self:
        """Stores {outcome, signal, data}. The run goes on whichever the outcome."""
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        awaited = [approve_signal, reject_signal]
        return self._wait(awaited, match_payload, options, mode="any", decision=True, **fields)
