"""The builder of workflows: one method for each kind of step."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypedDict, Unpack

from queuety_async.kernel.handlers import MACHINE_PARAMETERS, Handler
from queuety_async.machines.builder import static_payload
from queuety_async.machines.diagram import to_mermaid
from queuety_async.model import checks, codec, ids
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError
from queuety_async.model.policy import Options, Policy, check_resources, to_policy
from queuety_async.model.steps import Step, StepType
from queuety_async.workflows.base_builder import RunSettings, summed_ms
from queuety_async.workflows.outline import outline_of
from queuety_async.workflows.signals import APPROVAL, APPROVED, INPUT, REJECTED

WaitMode = Literal["all", "any", "quorum"]
_NAMES = ("name", "target", "group_key")
_KEYS = ("key", "result_key", "correlation_key", "payload_key")


class Patience(TypedDict, total=False):
    timeout: Duration | None
    on_timeout: str | None


class WaitOptions(Patience, total=False):
    match_payload: Mapping[str, Any] | None
    correlation_key: str | None


def _mode(mode: str, quorum: int | None, *allowed: str) -> dict[str, Any]:
    if mode not in allowed:
        raise DefinitionError(f"mode must be one of {checks.listed(allowed)}, not {mode!r}.")
    if mode != "quorum" and quorum is not None:
        raise DefinitionError("quorum= goes with mode='quorum'.")
    checked = checks.count(quorum, "quorum", DefinitionError) if mode == "quorum" else None
    return {"mode": mode, "quorum": checked}


def _patience(timeout: Duration | None, on_timeout: str | None) -> dict[str, Any]:
    if timeout is None:
        if on_timeout is not None:
            raise DefinitionError("on_timeout= needs timeout=.")
        return {}
    duration_ms = checks.milliseconds(timeout, "timeout", DefinitionError, least=1)
    return {"duration_ms": duration_ms, "target": on_timeout}


def _several(given: Any, what: str) -> list[Any]:
    found = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not found:
        raise DefinitionError(f"{what} takes a list that is not empty.")
    return found


class WorkflowBuilder(RunSettings):
    """A wait that passes its `timeout` fails the run, or jumps to the step `on_timeout`."""

    __slots__ = ()

    def _step(self, kind: StepType, **fields: Any) -> Self:
        fields = {field: value for field, value in fields.items() if value is not None}
        for field in fields.keys() & {*_NAMES, *_KEYS}:
            value = fields[field] = checks.name(fields[field], f"a step's {field}", DefinitionError)
            if field in _KEYS and value.startswith("_"):
                raise DefinitionError(f"{value!r} cannot be a key: those with _ are not state.")
        return self._with("step", codec.text(Step(type=kind, **fields)))

    def _work(self, names: Iterable[str], payload: Any, options: Options) -> dict[str, Any]:
        policy = to_policy(options, "a step")
        if callable(policy.cost):
            raise DefinitionError("a cost function belongs in its handler's config.")
        handlers = tuple(names)
        for name in handlers:
            handler = self._runtime.registry.find("action", name, Handler)
            assert handler
            check_resources(policy.over(handler.policy), f"the step of {handler.title}")
        return {
            "handlers": handlers,
            "payload": static_payload(payload, "a step's payload"),
            "policy": None if policy == Policy() else policy,
        }

    def then(
        self,
        handler: Any,
        name: str | None = None,
        *,
        payload: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Run a handler, and merge the dict that it returns. Its `_next_step` names a jump."""
        return self._step(
            "single", name=name, **self._work([self._code(handler)], payload, options)
        )

    def parallel(
        self,
        handlers: Iterable[Any],
        name: str | None = None,
        *,
        payload: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Run handlers at once, and merge their results in finishing order when all succeed."""
        names = [self._code(handler) for handler in _several(handlers, "parallel()")]
        return self._step("parallel", name=name, **self._work(names, payload, options))

    def for_each(
        self,
        items_key: str,
        handler: Any,
        result_key: str | None = None,
        mode: Literal["all", "first_success", "quorum", "settled"] = "all",
        quorum: int | None = None,
        reducer: Any = None,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        payload: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Run a handler, which may take `item` and `index`, for each item of a list in the state.

        At most `concurrency` (by default 1,000) are queued or running at once. A `reducer` takes
        `state` and `aggregate`, and its result is merged on top.
        """
        quorum = 1 if mode == "quorum" and quorum is None else quorum
        if concurrency is not None:
            checks.count(concurrency, "concurrency", DefinitionError)
        return self._step(
            "for_each",
            name=name,
            key=checks.name(items_key, "items_key", DefinitionError),
            result_key=result_key,
            reducer=None if reducer is None else self._code(reducer, "aggregate"),
            concurrency=concurrency,
            **_mode(mode, quorum, "all", "first_success", "quorum", "settled"),
            **self._work([self._code(handler, "item", "index")], payload, options),
        )

    def delay(
        self,
        seconds: Duration = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        name: str | None = None,
    ) -> Self:
        duration_ms = summed_ms("delay", seconds, minutes, hours, days)
        return self._step("delay", name=name, duration_ms=duration_ms)

    def repeat_while(
        self,
        target_step: str,
        state_key: str | None = None,
        expected: Any = True,
        name: str | None = None,
        condition_class: Any = None,
        max_iterations: int | None = None,
    ) -> Self:
        """Jump back while a key equals `expected`, or while a guard allows it."""
        return self._repeat(
            False, target_step, state_key, expected, name, condition_class, max_iterations
        )

    def repeat_until(
        self,
        target_step: str,
        state_key: str | None = None,
        expected: Any = True,
        name: str | None = None,
        condition_class: Any = None,
        max_iterations: int | None = None,
    ) -> Self:
        return self._repeat(
            True, target_step, state_key, expected, name, condition_class, max_iterations
        )

    def _repeat(
        self,
        until: bool,
        target: str,
        key: str | None,
        expected: Any,
        name: str | None,
        condition: Any,
        max_iterations: int | None,
    ) -> Self:
        if (key is None) == (condition is None):
            raise DefinitionError("a repeat takes either state_key or condition_class.")
        guard = None if condition is None else self._runtime.registry.handler("guard", condition)
        if guard:
            guard.allow_only(MACHINE_PARAMETERS, "a repeat")
        if max_iterations is not None:
            checks.count(max_iterations, "max_iterations", DefinitionError)
        return self._step(
            "repeat",
            name=name,
            target=checks.name(target, "target_step", DefinitionError),
            key=key,
            expected="null" if expected is None else static_payload(expected, "expected"),
            condition=guard.name if guard else None,
            until=until,
            max_iterations=max_iterations,
        )

    def _wait(self, names: list[str], match_payload: Any, timing: Any, **fields: Any) -> Self:
        awaited = tuple(checks.name(name, "a signal's name", DefinitionError) for name in names)
        if len(set(awaited)) < len(awaited):
            raise DefinitionError(f"a wait lists a signal twice: {checks.listed(awaited)}.")
        pattern = codec.decode(static_payload(match_payload, "match_payload"))
        if not isinstance(pattern, dict):
            raise DefinitionError("match_payload takes a dict.")
        fields |= _patience(*timing)
        return self._step("signal", awaited=awaited, match_payload=pattern or None, **fields)

    def wait_for_signal(
        self,
        name: str,
        result_key: str | None = None,
        step_name: str | None = None,
        match_payload: Mapping[str, Any] | None = None,
        correlation_key: str | None = None,
        *,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Take the oldest signal of that name whose data contains `match_payload`, and has the
        same value under `correlation_key` as the state has.
        """
        return self.wait_for_signals(
            [name], "all", result_key, step_name, match_payload, correlation_key,
            timeout=timeout, on_timeout=on_timeout,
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
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        awaited, timing = _several(names, "wait_for_signals()"), (timeout, on_timeout)
        return self._wait(
            awaited, match_payload, timing, **fields, **_mode(mode, None, "all", "any")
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
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Stores {outcome, signal, data}. The run goes on whichever the outcome."""
        fields = {"name": name, "result_key": result_key, "correlation_key": correlation_key}
        awaited, timing = [approve_signal, reject_signal], (timeout, on_timeout)
        return self._wait(awaited, match_payload, timing, mode="any", decision=True, **fields)

    def run_workflow(
        self,
        name: str,
        builder: "WorkflowBuilder",
        *,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Run another workflow on this state, and merge the state that it completes with."""
        return self._step(
            "run_workflow", name=name, child=_document(builder), **_patience(timeout, on_timeout)
        )

    def start_workflows(
        self,
        items_key: str,
        builder: "WorkflowBuilder",
        result_key: str = "started_workflow_ids",
        payload_key: str = "item",
        inherit_state: bool = True,
        name: str | None = None,
        group_key: str | None = None,
    ) -> Self:
        """Start an independent run for each item, and store their ids without waiting."""
        return self._step(
            "start_workflows",
            name=name,
            key=checks.name(items_key, "items_key", DefinitionError),
            child=_document(builder),
            result_key=checks.name(result_key, "result_key", DefinitionError),
            payload_key=payload_key,
            inherit_state=bool(inherit_state),
            group_key=group_key,
        )

    def start_agents(
        self,
        items_key: str,
        builder: "WorkflowBuilder",
        result_key: str = "agent_workflow_ids",
        payload_key: str = "agent_task",
        inherit_state: bool = True,
        name: str | None = None,
        group_key: str | None = "agents",
    ) -> Self:
        return self.start_workflows(
            items_key, builder, result_key, payload_key, inherit_state, name, group_key
        )

    def wait_for_workflows(
        self,
        ids_or_state_key: str | Iterable[str],
        mode: WaitMode = "all",
        result_key: str | None = None,
        name: str | None = None,
        quorum: int | None = None,
        **patience: Unpack[Patience],
    ) -> Self:
        """Wait for runs to complete. The result is {id: state}; with no key, the states merge."""
        given = ids_or_state_key
        if isinstance(given, str) and ids.shard_of(given) is None:
            return self._await(mode, result_key, name, quorum, patience, key=given)
        awaited = tuple([given] if isinstance(given, str) else given)
        for each in awaited:
            if not isinstance(each, str) or ids.shard_of(each) is None:
                raise DefinitionError(f"{checks.shown(each)} is not the id of a workflow.")
        if mode != "all" and (quorum or 1) > len(set(awaited)):
            raise DefinitionError(f"{len(set(awaited))} workflows can never meet that quorum.")
        return self._await(mode, result_key, name, quorum, patience, awaited=awaited)

    def _await(
        self,
        mode: str,
        result_key: str | None,
        name: str | None,
        quorum: int | None,
        patience: Patience,
        **source: Any,
    ) -> Self:
        for option in patience.keys() - Patience.__annotations__.keys():
            raise DefinitionError(f"a wait for workflows has no option {option!r}.")
        return self._step(
            "wait_for_workflows",
            name=name,
            result_key=result_key,
            **source,
            **_mode(mode, quorum, "all", "any", "quorum"),
            **_patience(patience.get("timeout"), patience.get("on_timeout")),
        )

    def wait_for_workflow(
        self,
        id_or_state_key: str,
        result_key: str | None = None,
        name: str | None = None,
        **patience: Unpack[Patience],
    ) -> Self:
        return self.wait_for_workflows(id_or_state_key, "all", result_key, name, **patience)

    def wait_for_workflow_group(
        self,
        group_key: str,
        mode: WaitMode = "all",
        quorum: int | None = None,
        result_key: str | None = None,
        name: str | None = None,
        **patience: Unpack[Patience],
    ) -> Self:
        group = checks.name(group_key, "group_key", DefinitionError)
        return self._await(mode, result_key, name, quorum, patience, group_key=group)

    def wait_for_agents(
        self,
        workflows: str | Iterable[str] = "agent_workflow_ids",
        mode: WaitMode = "all",
        result_key: str | None = "agent_results",
        name: str | None = None,
        quorum: int | None = None,
        **patience: Unpack[Patience],
    ) -> Self:
        return self.wait_for_workflows(workflows, mode, result_key, name, quorum, **patience)

    def wait_for_agent_group(
        self,
        group_key: str = "agents",
        mode: WaitMode = "all",
        quorum: int | None = None,
        result_key: str | None = "agent_results",
        name: str | None = None,
        **patience: Unpack[Patience],
    ) -> Self:
        return self.wait_for_workflow_group(group_key, mode, quorum, result_key, name, **patience)

    def to_mermaid(self) -> str:
        return to_mermaid(outline_of(self.build()))


def _document(builder: object) -> str:
    if not isinstance(builder, WorkflowBuilder):
        raise DefinitionError(
            f"this step takes a workflow's builder, not {checks.shown(builder)}. "
            "A step starts a machine with ctx.start()."
        )
    return builder.build().document
