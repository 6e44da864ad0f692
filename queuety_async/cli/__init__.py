"""The `queuety` command."""
