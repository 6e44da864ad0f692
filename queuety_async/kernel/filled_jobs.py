"""Jobs that the library enqueues, with their parameters filled by name, as builders see them."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from queuety_async.model import checks
from queuety_async.model.enums import ENDED
from queuety_async.model.errors import DefinitionError
from queuety_async.model.table import FilledJob

# What a job is given whatever the data is: by name, a value of each kind that it may get.
Facts: TypeAlias = Mapping[str, Sequence[Any]]

AN_ERROR = {"message": "...", "class": "...", "trace": "..."}
AN_ID = "00-" + "0" * 24
OF_AN_ENDING: Facts = {"run_id": [AN_ID], "status": sorted(ENDED), "error": [AN_ERROR, None]}


@runtime_checkable
class Fillable(Protocol):
    """A job."""

    def _filled(self, where: str, facts: Facts) -> FilledJob: ...


def filled(job: object, where: str, facts: Facts) -> FilledJob:
    if not isinstance(job, Fillable):
        raise DefinitionError(
            f"{where} takes a job, not {checks.shown(job)}. Declare it with @app.job."
        )
    return job._filled(where, facts)
