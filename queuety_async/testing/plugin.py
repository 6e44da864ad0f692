"""The pytest plugin, which installing the package registers."""

from typing import Any

import pytest

from queuety_async.testing.harness import harness


@pytest.fixture
def queuety_harness() -> Any:
    """`harness`, for `async with queuety_harness(app) as h` under any async test runner."""
    return harness
