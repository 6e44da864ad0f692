"""Test an application on a throwaway real server, with a clock that the test moves."""

from queuety_async.testing.harness import Harness, harness

__all__ = ["Harness", "harness"]
