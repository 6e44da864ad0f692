"""Check the values that are bound for keys which `index_by` or `at` names."""

from datetime import datetime
from typing import Annotated

import msgspec

from queuety_async.model import codec, indexing
from queuety_async.model.codec import Fields
from queuety_async.model.errors import InvalidValue
from queuety_async.model.table import Definition

_read_moment = msgspec.json.Decoder(Annotated[datetime, msgspec.Meta(tz=True)] | None).decode


def check_keys(definition: Definition, fields: Fields, what: str) -> None:
    if not (definition.index_by or definition.moment_keys):
        return
    by_key = dict(zip(fields[::2], fields[1::2], strict=True))
    for key in definition.index_by:
        if not indexing.fits(json := by_key.get(codec.quoted(key), "null")):
            raise indexing.refusal(key, json, what)
    for key, json in by_key.items():
        if key in definition.moment_keys:
            try:
                _read_moment(json)
            except msgspec.ValidationError:
                raise InvalidValue(
                    f"in {what}, at() reads the key {key}, which must hold a datetime with a time "
                    f"zone or None, not {codec.printable(json, 60)}."
                ) from None
