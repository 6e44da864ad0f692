"""The part of the workflow builder that is about the run as a whole."""

from typing import Any, Self

from queuety_async.kernel.builder import Builder, state_key
from queuety_async.kernel.instructions import Instruction
from queuety_async.model import checks, codec
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError, LimitExceeded
from queuety_async.model.steps import Step, StepType
from queuety_async.model.table import Definition
from queuety_async.store.operations.messages import Start
from queuety_async.workflows.compiler import compile_workflow
from queuety_async.workflows.stage import GuardrailExceeded, check_guardrail
from queuety_async.workflows.step_options import summed_ms

_NAMES = ("name", "target", "group_key")
_KEYS = ("key", "result_key", "correlation_key", "payload_key")


class RunSettings(Builder):
    __slots__ = ()
    _kind = "workflow"

    def _compile(self, instructions: tuple[Instruction, ...]) -> Definition:
        return compile_workflow(self.name, instructions, self._runtime.registry)

    def _step(self, kind: StepType, **fields: Any) -> Self:
        fields = {field: value for field, value in fields.items() if value is not None}
        for field in fields.keys() & {*_NAMES, *_KEYS}:
            fields[field] = checks.name(fields[field], f"a step's {field}", DefinitionError)
            if field in _KEYS:
                state_key(fields[field], f"a step's {field}")
        return self._with("step", codec.text(Step(type=kind, **fields)))

    def _code(self, source: Any, *also_given: str) -> str:
        return self._handler("action", source, "this kind of step", *also_given).name

    def _plan(self, state: Any, idempotency_key: str | None = None) -> Start:
        plan, definition = super()._plan(state, idempotency_key), self.build()
        if "max_state_bytes" in definition.guardrails:
            size = len(codec.join_fields(plan.data).encode())
            try:
                check_guardrail(definition, "max_state_bytes", size)
            except GuardrailExceeded as error:
                raise LimitExceeded(str(error)) from None
        return plan

    def compensate_with(self, handler: Any) -> Self:
        """Undo the step before this call. The handler gets the state as that step left it."""
        return self._with("compensation", self._code(handler))

    def compensate_on_failure(self) -> Self:
        """Compensate also when the run fails, after which it cannot be retried."""
        return self._with("compensate_on_failure", True)

    def on_cancel(self, handler: Any) -> Self:
        """Run this when the run is cancelled, after the compensations."""
        return self._with("on_cancel", self._code(handler))

    def must_complete_within(
        self, seconds: Duration = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> Self:
        """Fail the run this long after its dispatch, whether it is running, waiting or paused."""
        deadline_ms = summed_ms("must_complete_within", seconds, minutes, hours, days)
        if deadline_ms == 1:
            raise DefinitionError("must_complete_within() needs a duration.")
        return self._with("deadline_ms", deadline_ms)

    def on_deadline(self, handler: Any) -> Self:
        """Call the handler when `must_complete_within` runs out."""
        return self._with("on_deadline", self._code(handler))

    def _guardrail(self, name: str, limit: int) -> Self:
        return self._with("guardrail", (name, checks.count(limit, name, DefinitionError)))

    def max_transitions(self, limit: int) -> Self:
        """Fail the run past this many finished steps."""
        return self._guardrail("max_transitions", limit)

    def max_for_each_items(self, limit: int) -> Self:
        """Fail the run if one `for_each` has more items, before any of them runs."""
        return self._guardrail("max_for_each_items", limit)

    def max_state_bytes(self, limit: int) -> Self:
        """Fail the run if its state, as JSON, grows past this."""
        return self._guardrail("max_state_bytes", limit)

    def max_cost_units(self, limit: int) -> Self:
        """Fail the run when its successful steps and branches have cost more than this."""
        return self._guardrail("max_cost_units", limit)

    def max_started_workflows(self, limit: int) -> Self:
        """Fail the run if it would start more children than this."""
        return self._guardrail("max_started_workflows", limit)
