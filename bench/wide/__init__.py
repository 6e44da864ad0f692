"""The parts that time queuety_async alone, each at several sizes."""
