"""Test an application on a throwaway real server, with a clock that the test moves."""

from queuety_async.testing.blocking import blocking_harness
from queuety_async.testing.harness import Harness, harness

__all__ = ["Harness", "blocking_harness", "harness"]
