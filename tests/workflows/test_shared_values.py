"""Branches in one worker share the large values of the state."""

import copy
import dataclasses
from typing import Any

import pytest

from tests.workflows.support import outcome

ROWS = [{"id": number, "tags": []} for number in range(2000)]


@pytest.mark.parametrize("change", ["list", "dict"])
async def test_a_branch_cannot_change_a_large_value_that_its_siblings_share(h, flow, change):
    async def spoil(state):
        state["rows"].pop() if change == "list" else state["rows"][0].update(id=-1)

    status = await outcome(h, flow.for_each("items", spoil), {"items": [1, 2], "rows": ROWS})
    assert status.status == "failed"
    assert "cannot be changed in place" in status.error_message


@dataclasses.dataclass
class Table:
    rows: list[dict[str, Any]]


async def test_a_branch_can_copy_convert_and_return_a_shared_value(h, flow):
    async def tag(state, item):
        rows = copy.deepcopy(state["rows"])
        rows[0]["tags"].append(item)
        return [rows[0], state["rows"][0]]

    async def count(state: Table):
        return len(state.rows)

    steps = flow.for_each("items", tag, "tagged").for_each("items", count, "counted")
    state = (await outcome(h, steps, {"items": ["a"], "rows": ROWS})).state
    assert state["tagged"]["results"][0]["output"] == [{"id": 0, "tags": ["a"]}, ROWS[0]]
    assert state["counted"]["results"][0]["output"] == 2000
