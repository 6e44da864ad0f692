"""A job as the handler of a workflow's `for_each`, which makes a batch of it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from queuety_async.kernel.handlers.handler import Code, Handler
from queuety_async.model import codec
from queuety_async.model.errors import InvalidValue

if TYPE_CHECKING:
    from queuety_async.jobs.handler import JobHandler


class BatchedJob(Handler):
    """Its name is the job's label, so any worker that has the job can run it."""

    reads_state = reads_payload = _is_class = False

    def __init__(self, job: "JobHandler") -> None:
        Code.__init__(self, "action", job.label, job.source)
        self.job, self.title, self._callable = job, job.title, job.source
        self.is_async, self.takes_ctx, self.takes = job.is_async, job.takes_ctx, ()
        self.policy, self.cost_function, self.retry_on = job.policy, job.cost_function, job.retry_on

    def arguments(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        item, names = offered["item"], self.job.parameters.keys()
        if names and not (isinstance(item, dict) and (len(names) > 1 or item.keys() <= names)):
            item = {next(iter(names)): item}
        try:
            arguments: dict[str, Any] = self.job.arguments_form.read(codec.unlimited_text(item))
        except msgspec.ValidationError as error:
            raise InvalidValue(f"the item does not fit {self.title}: {error}") from None
        return arguments
