"""The builder of workflows, with the steps that run handlers, pause and loop."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast

from queuety_async.jobs.job import Job
from queuety_async.kernel.blocking.proxy import Blocking
from queuety_async.kernel.builder import static_payload
from queuety_async.kernel.handlers.handler import Handler
from queuety_async.model import checks
from queuety_async.model.checks import Duration
from queuety_async.model.diagram import to_mermaid
from queuety_async.model.errors import DefinitionError
from queuety_async.model.policy import Options, Policy, check_resources, to_policy
from queuety_async.model.steps import StepType
from queuety_async.workflows.child_steps import ChildSteps
from queuety_async.workflows.outline import outline_of
from queuety_async.workflows.signal_steps import SignalSteps
from queuety_async.workflows.step_options import mode_fields, several, summed_ms

if TYPE_CHECKING:
    from queuety_async.sync import BlockingWorkflowBuilder

# Ending a fan-out visits each branch that is out, in one script call.
_MOST_CONCURRENCY = 5_000


class WorkflowBuilder(SignalSteps, ChildSteps):
    """A wait that passes its `timeout` fails the run, or jumps to the step `on_timeout`."""

    __slots__ = ()

    @property
    def sync(self) -> "BlockingWorkflowBuilder":
        """The same calls, blocking."""
        return cast("BlockingWorkflowBuilder", Blocking(self))

    def _work(
        self, kind: StepType, handlers: list[str], payload: Any, options: Options, **fields: Any
    ) -> Self:
        policy = to_policy(options, "a step")
        if callable(policy.cost):
            raise DefinitionError("a cost function belongs in its handler's config.")
        for name in handlers:
            handler = self._runtime.registry.find("action", name, Handler)
            assert handler
            check_resources(policy.over(handler.policy), f"the step of {handler.title}")
        fixed = static_payload(payload, "a step's payload")
        own = None if policy == Policy() else policy
        return self._step(kind, handlers=handlers, payload=fixed, policy=own, **fields)

    def then(
        self,
        handler: Any,
        name: str | None = None,
        *,
        payload: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Run a handler, and merge the dict that it returns. Its `_next_step` names a jump."""
        return self._work("single", [self._code(handler)], payload, options, name=name)

    def parallel(
        self,
        handlers: Iterable[Any],
        name: str | None = None,
        *,
        payload: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Run handlers at once, and merge their results in finishing order when all succeed."""
        names = [self._code(handler) for handler in several(handlers, "parallel()")]
        return self._work("parallel", names, payload, options, name=name)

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

        A job takes each item as its arguments. At most `concurrency` (by default 1,000) are queued
        or running at once. A `reducer` takes `state` and `aggregate`, and its result merges last.
        """
        quorum = 1 if mode == "quorum" and quorum is None else quorum
        if concurrency is not None:
            checks.count(concurrency, "concurrency", DefinitionError, most=_MOST_CONCURRENCY)
        if isinstance(handler, Job):
            code, options = handler._batched(self._runtime, options)
        else:
            code = self._code(handler, "item", "index")
        return self._work(
            "for_each",
            [code],
            payload,
            options,
            name=name,
            key=checks.name(items_key, "items_key", DefinitionError),
            result_key=result_key,
            reducer=None if reducer is None else self._code(reducer, "aggregate"),
            concurrency=concurrency,
            **mode_fields(mode, quorum, "all", "first_success", "quorum", "settled"),
        )

    def delay(
        self,
        seconds: Duration = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        name: str | None = None,
    ) -> Self:
        """Wait for the sum of these, on no worker."""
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
        """Jump back to an earlier step until a key equals `expected`, or a guard passes."""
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
        guard = None if condition is None else self._handler("guard", condition, "a repeat").name
        if max_iterations is not None:
            checks.count(max_iterations, "max_iterations", DefinitionError)
        return self._step(
            "repeat",
            name=name,
            target=checks.name(target, "target_step", DefinitionError),
            key=key,
            expected="null" if expected is None else static_payload(expected, "expected"),
            condition=guard,
            until=until,
            max_iterations=max_iterations,
        )

    def to_mermaid(self) -> str:
        """The steps, as a Mermaid diagram."""
        return to_mermaid(outline_of(self.build()))
